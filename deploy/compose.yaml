# export MFPIPE_PASSWORD=$(openssl rand -hex 16)
# MFPIPE_DATA=/folder/that/holds/shards MFPIPE_UID=$(id -u) docker compose --file deploy/compose.yaml up --build
#
# Prefect asks for admin:$MFPIPE_PASSWORD, and only its port is published, on loopback. Dask asks for the certificate
# that the first start puts in the volume "keys".
name: mfpipe

x-service: &service
  build:
    context: ..
    dockerfile: deploy/Dockerfile
    args:
      UID: ${MFPIPE_UID:-1000}
  init: true
  restart: unless-stopped
  environment:
    DO_NOT_TRACK: "1"
    PREFECT_SERVER_ANALYTICS_ENABLED: "false"
    PREFECT_API_URL: http://prefect-server:4200/api
    PREFECT_SERVER_UI_API_URL: http://127.0.0.1:4200/api
    PREFECT_SERVER_API_AUTH_STRING: &login admin:${MFPIPE_PASSWORD:?Set it to a password for the Prefect server}
    PREFECT_API_AUTH_STRING: *login
    MFPIPE_SCHEDULER: tls://dask-scheduler:8786
    DASK_DISTRIBUTED__COMM__REQUIRE_ENCRYPTION: "True"
    DASK_DISTRIBUTED__COMM__TLS__CA_FILE: /keys/cert.pem
    DASK_DISTRIBUTED__COMM__TLS__SCHEDULER__CERT: /keys/cert.pem
    DASK_DISTRIBUTED__COMM__TLS__SCHEDULER__KEY: /keys/key.pem
    DASK_DISTRIBUTED__COMM__TLS__WORKER__CERT: /keys/cert.pem
    DASK_DISTRIBUTED__COMM__TLS__WORKER__KEY: /keys/key.pem
    DASK_DISTRIBUTED__COMM__TLS__CLIENT__CERT: /keys/cert.pem
    DASK_DISTRIBUTED__COMM__TLS__CLIENT__KEY: /keys/key.pem

x-data: &data
  type: bind
  source: ${MFPIPE_DATA:?Set it to the folder that holds shards/}
  target: /data

x-keys: &keys
  type: volume
  source: keys
  target: /keys
  read_only: true

x-patience: &patience
  interval: 10s
  start_period: 2m

services:
  prefect-server:
    <<: *service
    command: prefect server start --host 0.0.0.0 --port 4200
    ports:
      - 127.0.0.1:4200:4200
    volumes:
      - prefect:/home/mfpipe/.prefect
    healthcheck:
      <<: *patience
      test: [CMD, python, -c, "import httpx; httpx.get('http://127.0.0.1:4200/api/health').raise_for_status()"]

  # It creates the work pool, and counts as healthy once that exists.
  prefect-worker:
    <<: *service
    command: prefect worker start --pool mfpipe --type process
    volumes: [*data, *keys]
    depends_on:
      prefect-server:
        condition: service_healthy
    healthcheck:
      <<: *patience
      test:
        - CMD
        - python
        - -c
        - >-
          import httpx, os;
          login = tuple(os.environ['PREFECT_API_AUTH_STRING'].split(':', 1));
          httpx.get(os.environ['PREFECT_API_URL'] + '/work_pools/mfpipe', auth=login).raise_for_status()

  deploy:
    <<: *service
    command: prefect --no-prompt deploy --all --prefect-file deploy/prefect.yaml
    restart: "no"
    depends_on:
      prefect-worker:
        condition: service_healthy

  dask-keys:
    <<: *service
    command: sh deploy/make-keys.sh /keys
    restart: "no"
    volumes:
      - keys:/keys

  dask-scheduler:
    <<: *service
    command: dask scheduler --protocol tls --port 8786 --no-dashboard --dashboard-address 127.0.0.1:8787
    volumes: [*keys]
    depends_on:
      dask-keys:
        condition: service_completed_successfully

  dask-worker:
    <<: *service
    command: >-
      dask worker tls://dask-scheduler:8786 --nthreads 2 --memory-limit 4GiB
      --no-dashboard --dashboard-address 127.0.0.1:0
    volumes: [*data, *keys]
    depends_on: [dask-scheduler]
    deploy:
      replicas: 2

volumes:
  keys:
  prefect:
