# A Dask cluster for the Dask operator. Push the image of deploy/Dockerfile and name it below, and provide a
# ReadWriteMany claim named mfpipe-data. Then, from a pod in the same namespace that has the label
# mfpipe-client=true and mounts the same claim at /data:
#
#     mfpipe run /data/shards --store /data/mfpipe.zarr --scheduler tcp://mfpipe-scheduler:8786
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: mfpipe
spec:
  # Dask runs whatever it is sent, so its pods take connections from only those listed here.
  podSelector:
    matchLabels: &cluster
      dask.org/cluster-name: mfpipe
  policyTypes: [Ingress]
  ingress:
    - from:
        - podSelector:
            matchLabels: *cluster
    - from:
        - podSelector:
            matchLabels: {mfpipe-client: "true"}
      ports:
        - {port: 8786, protocol: TCP}
    - from:
        # Change the namespace if the operator is installed in another.
        - namespaceSelector:
            matchLabels: {kubernetes.io/metadata.name: dask-operator}
          podSelector:
            matchLabels: {app.kubernetes.io/name: dask-kubernetes-operator}
      ports:
        - {port: 8786, protocol: TCP}
        - {port: 8787, protocol: TCP}
---
apiVersion: kubernetes.dask.org/v1
kind: DaskCluster
metadata:
  name: mfpipe
spec:
  scheduler:
    spec:
      automountServiceAccountToken: false
      securityContext: &user
        runAsNonRoot: true
        runAsUser: 1000
        fsGroup: 1000
      containers:
        - name: scheduler
          image: &image mfpipe:0.3.0
          args: [dask, scheduler]
          ports:
            - {name: tcp-comm, containerPort: 8786, protocol: TCP}
            # The operator asks this port which workers to retire.
            - {name: http-dashboard, containerPort: 8787, protocol: TCP}
          readinessProbe:
            httpGet: {path: /health, port: http-dashboard}
          resources:
            requests: {cpu: "1", memory: 2Gi}
            limits: {memory: 2Gi}
    service:
      type: ClusterIP
      selector:
        dask.org/cluster-name: mfpipe
        dask.org/component: scheduler
      ports:
        - {name: tcp-comm, port: 8786, targetPort: tcp-comm, protocol: TCP}
        - {name: http-dashboard, port: 8787, targetPort: http-dashboard, protocol: TCP}
  worker:
    replicas: 4
    spec:
      automountServiceAccountToken: false
      securityContext: *user
      containers:
        - name: worker
          image: *image
          # The operator sets DASK_WORKER_NAME and DASK_SCHEDULER_ADDRESS. mfpipe plans by the memory limit.
          args:
            - dask
            - worker
            - --name=$(DASK_WORKER_NAME)
            - --nthreads=4
            - --memory-limit=8GiB
            - --no-dashboard
            - --dashboard-address=127.0.0.1:0
          resources:
            requests: {cpu: "4", memory: 8Gi}
            limits: {memory: 8Gi}
          volumeMounts:
            - {name: data, mountPath: /data}
      volumes:
        - name: data
          persistentVolumeClaim: {claimName: mfpipe-data}
