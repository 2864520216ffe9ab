# A trial on one Linux machine, with real Kafka and PostgreSQL. docs/kubernetes.md says how to start it.
name: nodetide

x-role: &role
  build: .
  read_only: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  restart: unless-stopped
  depends_on:
    topics: {condition: service_completed_successfully}
  environment: &settings
    NODETIDE_CLUSTER: trial
    NODETIDE_KAFKA_BROKERS: kafka.nodetide:9092

x-database: &database
  NODETIDE_STORE: postgresql://nodetide@postgres:5432/nodetide
  PGPASSWORD: ${DATABASE_PASSWORD:?set it in .env}

services:
  topics:
    <<: *role
    command: [topics]
    restart: on-failure
    depends_on:
      kafka: {condition: service_healthy}

  serve:
    <<: *role
    command: [serve, --listen, "0.0.0.0:8433"]
    ports: ["127.0.0.1:8433:8433"]
    environment:
      <<: [*settings, *database]
      NODETIDE_SERVE_USERNAME: admin
      NODETIDE_SERVE_PASSWORD: ${ADMIN_PASSWORD:?set it in .env}

  detect:
    <<: *role
    command: [detect]

  sink:
    <<: *role
    command: [sink]
    environment:
      <<: [*settings, *database]

  agent:
    <<: *role
    command: [agent]
    pid: host
    uts: host
    environment:
      <<: *settings
      NODETIDE_NODE_ROOT: /host
      NODETIDE_AGENT_SPOOL: /var/lib/nodetide/spool
    volumes:
      - /proc:/host/proc:ro
      - /sys:/host/sys:ro
      - /etc/passwd:/host/etc/passwd:ro
      - spool:/var/lib/nodetide

  kafka:
    image: apache/kafka:4.1.1
    restart: unless-stopped
    command:
      - sh
      - -ec
      - |
        java -cp '/opt/kafka/libs/*' kafka.tools.StorageTool format --ignore-formatted \
          --cluster-id nodetideKafkaCluster0A --config /etc/trial/server.properties
        exec java -Xmx512m -cp '/opt/kafka/libs/*' kafka.Kafka /etc/trial/server.properties
    healthcheck:
      test: [CMD, bash, -c, ": </dev/tcp/127.0.0.1/9092"]
      interval: 5s
      start_period: 2m
    networks:
      default: {aliases: [kafka.nodetide]}
    volumes:
      - ./k8s/overlays/trial/server.properties:/etc/trial/server.properties:ro
      - kafka:/var/lib/kafka/data

  postgres:
    image: postgres:17
    restart: unless-stopped
    environment:
      POSTGRES_USER: nodetide
      POSTGRES_PASSWORD: ${DATABASE_PASSWORD:?set it in .env}
    volumes:
      - postgres:/var/lib/postgresql/data

volumes:
  kafka:
  postgres:
  spool:
