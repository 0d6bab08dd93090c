# `glve up` and `glve deploy` apply these deployments. `prefect deploy --all` does too, with no default sources.
name: glve-cedt

# Workers run the installed package, so there is no code to fetch.
pull: []

definitions:
  shared: &shared
    name: default
    tags: [glve-cedt]
    work_pool:
      name: glve
      job_variables:
        env:
          PREFECT_FLOWS_HEARTBEAT_FREQUENCY: "30"

deployments:
  - <<: *shared
    entrypoint: glve_cedt.flows.train.train_glve_cedt
  - <<: *shared
    entrypoint: glve_cedt.flows.stages.ingest
  - <<: *shared
    entrypoint: glve_cedt.flows.stages.pretrain_glve
  - <<: *shared
    entrypoint: glve_cedt.flows.evaluate.evaluate
  - <<: *shared
    entrypoint: glve_cedt.flows.reproduce.reproduce
  - <<: *shared
    entrypoint: glve_cedt.flows.stages.promote
  - <<: *shared
    entrypoint: glve_cedt.flows.sweep.sweep
  - <<: *shared
    entrypoint: glve_cedt.flows.adapt.adapt
  - <<: *shared
    name: daily
    entrypoint: glve_cedt.flows.monitor.monitor
    schedules:
      - cron: "0 6 * * *"
        timezone: UTC
  - <<: *shared
    name: weekly
    entrypoint: glve_cedt.flows.retrain.retrain
    schedules:
      - cron: "0 2 * * 1"
        timezone: UTC
    concurrency_limit:
      limit: 1
      collision_strategy: CANCEL_NEW
