# The team stack in containers. It has no default passwords: docs/operations.md shows how to write
# infra/.env. Ports are published on loopback alone.
name: bridgecore

x-image: &image
  image: bridgecore
  build: {context: .., dockerfile: infra/Dockerfile}
  restart: unless-stopped

x-storage: &storage
  AWS_ACCESS_KEY_ID: ${S3_KEY:?}
  AWS_SECRET_ACCESS_KEY: ${S3_SECRET:?}
  AWS_DEFAULT_REGION: us-east-1
  AWS_ENDPOINT_URL: http://s3:8333

configs:
  databases:
    content: |
      CREATE DATABASE mlflow;
      CREATE DATABASE prefect;

services:
  postgres:
    image: postgres:17
    restart: unless-stopped
    environment:
      POSTGRES_USER: bridgecore
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?}
    configs: [{source: databases, target: /docker-entrypoint-initdb.d/databases.sql}]
    volumes: ["postgres:/var/lib/postgresql/data"]
    healthcheck: {test: pg_isready -h 127.0.0.1 -U bridgecore, interval: 3s, retries: 30}

  s3:
    image: chrislusf/seaweedfs:4.18
    restart: unless-stopped
    # Only the S3 gateway checks keys, so the rest of SeaweedFS stays inside its container.
    command: >-
      server -dir=/data -ip=127.0.0.1 -ip.bind=127.0.0.1 -s3 -s3.ip.bind=0.0.0.0 -s3.port.iceberg=0
      -master.telemetry=false -master.volumeSizeLimitMB=1024 -volume.max=1000
    environment: *storage
    volumes: ["s3:/data"]
    ports: ["127.0.0.1:15401:8333"]

  buckets:
    <<: *image
    restart: on-failure
    environment: *storage
    command:
      - python
      - -c
      - |
        import boto3
        s3 = boto3.client("s3")
        for name in {"mlflow", "dvc"} - {each["Name"] for each in s3.list_buckets().get("Buckets", ())}:
            s3.create_bucket(Bucket=name)
    depends_on: [s3]

  mlflow:
    <<: *image
    command: >-
      mlflow server --host 0.0.0.0 --port 5000 --allowed-hosts mlflow:5000,127.0.0.1:15402,localhost:15402
      --backend-store-uri postgresql+psycopg2://bridgecore@postgres/mlflow --artifacts-destination s3://mlflow
    environment:
      <<: *storage
      PGPASSWORD: ${POSTGRES_PASSWORD:?}
    ports: ["127.0.0.1:15402:5000"]
    depends_on:
      postgres: {condition: service_healthy}
      buckets: {condition: service_completed_successfully}

  prefect:
    <<: *image
    command: prefect server start --host 0.0.0.0 --port 4200
    environment:
      PREFECT_SERVER_DATABASE_CONNECTION_URL: postgresql+asyncpg://bridgecore:${POSTGRES_PASSWORD:?}@postgres/prefect
      PREFECT_SERVER_API_AUTH_STRING: bridgecore:${PREFECT_PASSWORD:?}
      PREFECT_SERVER_UI_API_URL: http://127.0.0.1:15403/api
      PREFECT_SERVER_UI_STATIC_DIRECTORY: /home/bridgecore/ui
    ports: ["127.0.0.1:15403:4200"]
    depends_on:
      postgres: {condition: service_healthy}

  ray:
    <<: *image
    command: ray start --head --block --port 6379 --include-dashboard false --disable-usage-stats
    environment:
      RAY_AUTH_TOKEN: ${RAY_AUTH_TOKEN:?}
    shm_size: 2gb

  worker:
    <<: *image
    # A sweep must run on a node of the cluster, so the worker joins it, offering no cores.
    command:
      - sh
      - -ec
      - |
        ray start --address ray:6379 --num-cpus 0 --num-gpus 0
        python -m flows.deploy
        exec prefect worker start --pool bridgecore --type process
    working_dir: /project
    volumes: ["..:/project"]
    environment:
      <<: *storage
      MLFLOW_TRACKING_URI: http://mlflow:5000
      PREFECT_API_URL: http://prefect:4200/api
      PREFECT_API_AUTH_STRING: bridgecore:${PREFECT_PASSWORD:?}
      RAY_ADDRESS: ray:6379
      RAY_AUTH_TOKEN: ${RAY_AUTH_TOKEN:?}
    shm_size: 2gb
    depends_on: [mlflow, prefect, ray]

volumes:
  postgres:
  s3:
