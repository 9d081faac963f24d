# MFPIPE_DATA=/folder/that/holds/shards MFPIPE_UID=$(id -u) docker compose --file deploy/compose.yaml up --build
#
# Neither Prefect nor Dask asks for a password. They listen on the compose network, and only Prefect's port is
# published, on loopback.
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
    MFPIPE_SCHEDULER: tcp://dask-scheduler:8786

x-data: &data
  type: bind
  source: ${MFPIPE_DATA:?Set it to the folder that holds shards/}
  target: /data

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
    volumes: [*data]
    depends_on:
      prefect-server:
        condition: service_healthy
    healthcheck:
      <<: *patience
      test:
        - CMD
        - python
        - -c
        - import httpx; httpx.get('http://prefect-server:4200/api/work_pools/mfpipe').raise_for_status()

  deploy:
    <<: *service
    command: prefect --no-prompt deploy --all --prefect-file deploy/prefect.yaml
    restart: "no"
    depends_on:
      prefect-worker:
        condition: service_healthy

  dask-scheduler:
    <<: *service
    command: dask scheduler --port 8786 --no-dashboard --dashboard-address 127.0.0.1:8787

  dask-worker:
    <<: *service
    command: >-
      dask worker tcp://dask-scheduler:8786 --nthreads 2 --memory-limit 4GiB
      --no-dashboard --dashboard-address 127.0.0.1:0
    volumes: [*data]
    depends_on: [dask-scheduler]
    deploy:
      replicas: 2

volumes:
  prefect:
