# A demo pool on one machine: `docker compose up --build`. See docs/deployment.md.
#
#   web page    http://127.0.0.1:8080      Kafka  127.0.0.1:9092
#   Grafana     http://127.0.0.1:3000      Redis  redis://127.0.0.1:6379
#   Prometheus  http://127.0.0.1:9090
name: fairtide

x-fairtide: &fairtide
  build: .
  environment: &environment
    FAIRTIDE_BROKERS: kafka:19092
    FAIRTIDE_POOL: demo
  depends_on:
    kafka: {condition: service_healthy}
  init: true
  restart: unless-stopped
  read_only: true
  tmpfs: [/tmp]
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

x-ready: &ready
  test:
    - CMD
    - python
    - -c
    - >-
      import http.client as h, sys; c = h.HTTPConnection('127.0.0.1:8080');
      c.request('GET', '/readyz'); sys.exit(c.getresponse().status != 200)
  interval: 10s
  timeout: 5s
  start_period: 60s

x-scheduler: &scheduler
  <<: *fairtide
  command: [run, "--http=0.0.0.0:8080"]
  healthcheck: *ready

x-gateway: &gateway
  <<: *fairtide
  command: [gateway, "--http=0.0.0.0:8080"]
  healthcheck: *ready

services:
  kafka:
    image: apache/kafka:4.4.0
    environment:
      KAFKA_NODE_ID: 1
      KAFKA_PROCESS_ROLES: broker,controller
      KAFKA_LISTENERS: HOST://:9092,CONTAINERS://:19092,CONTROLLER://localhost:9093
      KAFKA_ADVERTISED_LISTENERS: HOST://127.0.0.1:9092,CONTAINERS://kafka:19092
      KAFKA_LISTENER_SECURITY_PROTOCOL_MAP: HOST:PLAINTEXT,CONTAINERS:PLAINTEXT,CONTROLLER:PLAINTEXT
      KAFKA_INTER_BROKER_LISTENER_NAME: CONTAINERS
      KAFKA_CONTROLLER_LISTENER_NAMES: CONTROLLER
      KAFKA_CONTROLLER_QUORUM_VOTERS: 1@localhost:9093
      KAFKA_LOG_DIRS: /var/lib/kafka/data
      KAFKA_AUTO_CREATE_TOPICS_ENABLE: "false"
      KAFKA_OFFSETS_TOPIC_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_MIN_ISR: 1
      KAFKA_GROUP_INITIAL_REBALANCE_DELAY_MS: 0
    ports: ["127.0.0.1:9092:9092"]
    volumes: ["kafka:/var/lib/kafka/data"]
    healthcheck:
      test: [CMD, /opt/kafka/bin/kafka-topics.sh, --bootstrap-server, "kafka:19092", --list]
      interval: 30s
      timeout: 30s
      start_period: 90s
    restart: unless-stopped

  redis:
    image: redis:7-alpine
    command: [redis-server, --save, ""] # the views refill it
    ports: ["127.0.0.1:6379:6379"]
    healthcheck:
      test: [CMD, redis-cli, ping]
      interval: 5s
    restart: unless-stopped

  scheduler-1: *scheduler
  scheduler-2: *scheduler

  gateway-1: *gateway
  gateway-2: *gateway

  views:
    <<: *fairtide
    command: [views, "--http=0.0.0.0:8080"]
    environment:
      <<: *environment
      FAIRTIDE_REDIS: redis://redis:6379
    depends_on:
      kafka: {condition: service_healthy}
      redis: {condition: service_healthy}
    ports: ["127.0.0.1:8080:8080"]
    healthcheck: *ready

  producer:
    <<: *fairtide
    entrypoint: [python, /demo/producer.py]
    volumes: ["./deploy/demo:/demo:ro"]

  prometheus:
    image: prom/prometheus:v3.5.0
    ports: ["127.0.0.1:9090:9090"]
    volumes:
      - ./deploy/prometheus:/etc/prometheus:ro
      - prometheus:/prometheus
    restart: unless-stopped

  grafana:
    image: grafana/grafana:12.1.0
    environment:
      # Visitors may look. There is no account, and so no password.
      GF_SECURITY_DISABLE_INITIAL_ADMIN_CREATION: "true"
      GF_AUTH_BASIC_ENABLED: "false"
      GF_AUTH_DISABLE_LOGIN_FORM: "true"
      GF_AUTH_ANONYMOUS_ENABLED: "true"
      GF_AUTH_ANONYMOUS_ORG_ROLE: Viewer
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/dashboards/fairtide.json
      GF_ANALYTICS_REPORTING_ENABLED: "false"
      GF_ANALYTICS_CHECK_FOR_UPDATES: "false"
      GF_ANALYTICS_CHECK_FOR_PLUGIN_UPDATES: "false"
      GF_PLUGINS_PREINSTALL_DISABLED: "true"
    ports: ["127.0.0.1:3000:3000"]
    volumes:
      - ./deploy/grafana/provisioning/datasources:/etc/grafana/provisioning/datasources:ro
      - ./deploy/grafana/provisioning/dashboards:/etc/grafana/provisioning/dashboards:ro
      - ./deploy/grafana/dashboards:/etc/grafana/dashboards:ro
    restart: unless-stopped

volumes:
  kafka:
  prometheus:
