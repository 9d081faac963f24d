# Deployments for a process work pool named "mfpipe". Edit the paths, then from the repository's root:
#
#     prefect --no-prompt deploy --all --prefect-file deploy/prefect.yaml
#
# Runs start in the folder that this was run from, so the worker needs that folder and an installed mfpipe.
name: mfpipe

definitions:
  work_pool: &work_pool
    name: mfpipe
  # Any option of `mfpipe run`, with underscores. The server checks their names and types.
  settings: &settings
    method: isomap
    n_neighbors: 12
    # Read when deploying. If it is empty, a run does its work in its own process.
    scheduler: "{{ $MFPIPE_SCHEDULER }}"

deployments:
  - name: nightly
    entrypoint: flows/entrypoints.py:update
    description: Fit if there is no result. Otherwise place the new and changed shards.
    work_pool: *work_pool
    concurrency_limit: 1
    enforce_parameter_schema: true
    schedules:
      - slug: nightly
        cron: "0 2 * * *"
        timezone: UTC
    parameters:
      source: /data/shards
      store: /data/mfpipe.zarr
      output: /data/embedding.parquet
      settings: *settings

  - name: on-demand
    entrypoint: flows/entrypoints.py:embed
    description: Embed a source once, resuming and reusing what the store holds.
    work_pool: *work_pool
    concurrency_limit: 1
    enforce_parameter_schema: true
    parameters:
      source: /data/shards
      store: /data/on-demand.zarr
      output: /data/on-demand.parquet
      settings: *settings
