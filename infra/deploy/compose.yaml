# A team's servers and one worker. docs/team.md says how to start them, and what has been tried.
name: glve-cedt

# The servers don't import glve_cedt, so they get infra/privacy.py's variables from here.
x-quiet: &quiet
  AWS_EC2_METADATA_DISABLED: "true"
  DO_NOT_TRACK: "1"
  GX_ANALYTICS_ENABLED: "false"
  HF_HUB_DISABLE_TELEMETRY: "1"
  MLFLOW_DISABLE_TELEMETRY: "true"
  MLFLOW_MODEL_CATALOG_URI: ""
  PREFECT_CLOUD_ENABLE_ORCHESTRATION_TELEMETRY: "false"
  PREFECT_SERVER_ANALYTICS_ENABLED: "false"

x-s3-client: &s3-client
  AWS_ENDPOINT_URL: http://s3:8333
  AWS_ACCESS_KEY_ID: glve
  AWS_SECRET_ACCESS_KEY: ${S3_PASSWORD:?set it in infra/deploy/.env}
  AWS_DEFAULT_REGION: us-east-1

x-glve: &glve
  build:
    context: ../..
    dockerfile: infra/deploy/Dockerfile
  init: true
  restart: unless-stopped

x-patience: &patience
  interval: 10s
  timeout: 10s
  start_period: 5m

services:
  postgres:
    image: postgres:18.6
    restart: unless-stopped
    environment:
      POSTGRES_USER: glve
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?set it in infra/deploy/.env}
    configs:
      - source: databases
        target: /docker-entrypoint-initdb.d/databases.sql
    volumes:
      - postgres:/var/lib/postgresql
    healthcheck:
      <<: *patience
      # Over TCP, because the image's first start runs a temporary server on the socket alone.
      test: [CMD, pg_isready, --host=127.0.0.1, --port=5432, --username=glve]

  s3:
    image: chrislusf/seaweedfs:4.18
    restart: unless-stopped
    command:
      - server
      - -dir=/data
      # SeaweedFS's master, volume and filer servers ask for no password, so they stay inside the container.
      - -ip=127.0.0.1
      - -ip.bind=127.0.0.1
      - -master.telemetry=false
      - -master.volumePreallocate=false
      - -master.volumeSizeLimitMB=1024
      - -volume.max=0
      - -s3
      - -s3.ip.bind=0.0.0.0
      - -s3.port=8333
      - -s3.port.iceberg=0
    environment:
      AWS_ACCESS_KEY_ID: glve
      AWS_SECRET_ACCESS_KEY: ${S3_PASSWORD:?set it in infra/deploy/.env}
    ports:
      - 127.0.0.1:8333:8333
    volumes:
      - s3:/data
    healthcheck:
      <<: *patience
      test: [CMD, wget, -q, -O, /dev/null, "http://127.0.0.1:8333/healthz"]

  bucket:
    <<: *glve
    restart: "no"
    command:
      - python
      - -c
      - |
        import boto3
        s3 = boto3.client("s3")
        if "glve" not in [bucket["Name"] for bucket in s3.list_buckets()["Buckets"]]:
            s3.create_bucket(Bucket="glve")
    environment:
      <<: [*quiet, *s3-client]
    depends_on:
      s3: {condition: service_healthy}

  mlflow:
    <<: *glve
    command:
      - mlflow
      - server
      - --host=0.0.0.0
      - --port=5000
      - --workers=2
      - --backend-store-uri=postgresql+psycopg2://glve@postgres:5432/mlflow
      - --artifacts-destination=s3://glve/mlflow
      - --allowed-hosts=mlflow:5000,127.0.0.1:5000,localhost:5000
    environment:
      <<: [*quiet, *s3-client]
      PGPASSWORD: ${POSTGRES_PASSWORD:?set it in infra/deploy/.env}
      MLFLOW_SERVER_ENABLE_JOB_EXECUTION: "false"
    ports:
      - 127.0.0.1:5000:5000
    depends_on:
      postgres: {condition: service_healthy}
      bucket: {condition: service_completed_successfully}
    healthcheck:
      <<: *patience
      test: [CMD, curl, --fail, --silent, "http://127.0.0.1:5000/health"]

  prefect:
    <<: *glve
    command: [prefect, server, start, --host=0.0.0.0, --port=4200]
    environment:
      <<: *quiet
      PREFECT_HOME: /home/glve/prefect
      PREFECT_SERVER_DATABASE_CONNECTION_URL: postgresql+asyncpg://glve@postgres:5432/prefect
      PGPASSWORD: ${POSTGRES_PASSWORD:?set it in infra/deploy/.env}
      # Whoever can reach this API can run any command on the worker.
      PREFECT_SERVER_API_AUTH_STRING: glve:${PREFECT_PASSWORD:?set it in infra/deploy/.env}
      PREFECT_SERVER_CORS_ALLOWED_ORIGINS: http://127.0.0.1:4200
      # By default leases are in memory, and a restart of the server would end a retraining that holds one.
      PREFECT_SERVER_CONCURRENCY_LEASE_STORAGE: prefect.server.concurrency.lease_storage.filesystem
      PREFECT_SERVER_UI_API_URL: /api
      PREFECT_SERVER_UI_SHOW_PROMOTIONAL_CONTENT: "false"
      PREFECT_SERVER_UI_STATIC_DIRECTORY: /home/glve/prefect/ui
      PREFECT_UI_URL: http://127.0.0.1:4200
    ports:
      - 127.0.0.1:4200:4200
    volumes:
      - prefect:/home/glve
    depends_on:
      postgres: {condition: service_healthy}
    healthcheck:
      <<: *patience
      test: [CMD, curl, --fail, --silent, "http://127.0.0.1:4200/api/health"]

  worker:
    <<: *glve
    command: [prefect, worker, start, --pool=glve, --type=process, --install-policy=never]
    shm_size: 4gb  # batches reach the training process through it
    environment:
      <<: [*quiet, *s3-client]
      GLVE_HOME: /home/glve/workspace
      MLFLOW_TRACKING_URI: http://mlflow:5000
      PREFECT_API_URL: http://prefect:4200/api
      PREFECT_API_AUTH_STRING: glve:${PREFECT_PASSWORD:?set it in infra/deploy/.env}
    volumes:
      - worker:/home/glve
    depends_on:
      s3: {condition: service_healthy}
      mlflow: {condition: service_healthy}
      prefect: {condition: service_healthy}

configs:
  databases:
    content: |
      CREATE DATABASE mlflow;
      CREATE DATABASE prefect;

volumes:
  postgres:
  s3:
  prefect:
  worker:
