# A Dask cluster for the Dask operator. Push the image of deploy/Dockerfile and name it below, and provide a
# ReadWriteMany claim named mfpipe-data. Then, from a pod that mounts the same claim at /data:
#
#     mfpipe run /data/shards --store /data/mfpipe.zarr --scheduler tcp://mfpipe-scheduler:8786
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
          image: &image mfpipe:0.2.0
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
