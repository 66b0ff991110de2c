# docker compose up -d             replays a dataset; Grafana is at http://127.0.0.1:3000
# docker compose up -d serve       serves real traffic instead, with no replay and no oracle
# docker compose up -d gateway     the same, with each role in a container of its own
# docker compose logs SERVICE      says why a service has stopped
#
# docs/docker.md lists the variables that switch the dataset, the policies and the rest.
name: evenhand

x-role: &role
  build: .
  init: true
  restart: ${RESTART:-on-failure:5} # a role that refuses to start ends up stopped, where it is seen
  volumes:
    - cache:/cache # compiled kernels and downloaded datasets
    - ${DATA_DIR:-no-data}:/data:ro # the working folder: your datasets and evenhand.toml
  depends_on:
    kafka: { condition: service_healthy }

x-network: &network
  EVENHAND_BROKER: kafka:9092
  EVENHAND_HOST: 0.0.0.0
  EVENHAND_PATIENCE: 300 # seconds to wait for Kafka, or for an oracle that is still downloading

# A replay never reads EVENHAND_NAME, so that it cannot teach the model behind real traffic.
# Another threshold or list length is another problem, and gets a name of its own.
x-replayed: &replayed
  <<: *network
  EVENHAND_NAME: ${DATASET_NAME:-${DATASET:-control-truncated}}${THRESHOLD:+-above${THRESHOLD}}${SLOTS:+-top${SLOTS}}
  EVENHAND_POLICY: ${POLICIES:-linucb sw-linucb personal}
  EVENHAND_SEGMENTS: ${SEGMENTS:-}
  EVENHAND_MAX_ARMS: 1000000 # a dataset brings all the arms that it needs

x-real: &real
  <<: *network
  EVENHAND_NAME: ${EVENHAND_NAME:-} # an empty variable leaves the setting to evenhand.toml
  EVENHAND_POLICY: ${EVENHAND_POLICY:-}
  EVENHAND_MAX_ARMS: ${EVENHAND_MAX_ARMS:-}
  EVENHAND_MAX_SHOWS: ${EVENHAND_MAX_SHOWS:-}
  EVENHAND_SKIP_REWARDED: ${EVENHAND_SKIP_REWARDED:-}
  EVENHAND_AGGREGATE: ${EVENHAND_AGGREGATE:-}
  EVENHAND_REWARD_EVENTS: ${EVENHAND_REWARD_EVENTS:-}

x-check: &check
  interval: 5s
  timeout: 10s
  retries: 6
  start_period: 180s # a first start compiles the kernels

services:
  kafka:
    image: apache/kafka:4.3.1
    restart: unless-stopped
    environment: # any KAFKA_ variable replaces the image's whole default configuration
      KAFKA_NODE_ID: 1
      KAFKA_PROCESS_ROLES: broker,controller
      KAFKA_LISTENERS: INSIDE://:9092,CONTROLLER://:9093,HOST://:9094
      KAFKA_ADVERTISED_LISTENERS: INSIDE://kafka:9092,HOST://127.0.0.1:9092
      KAFKA_LISTENER_SECURITY_PROTOCOL_MAP: INSIDE:PLAINTEXT,CONTROLLER:PLAINTEXT,HOST:PLAINTEXT
      KAFKA_INTER_BROKER_LISTENER_NAME: INSIDE
      KAFKA_CONTROLLER_LISTENER_NAMES: CONTROLLER
      KAFKA_CONTROLLER_QUORUM_VOTERS: 1@localhost:9093
      KAFKA_OFFSETS_TOPIC_NUM_PARTITIONS: 1
      KAFKA_OFFSETS_TOPIC_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_MIN_ISR: 1
      KAFKA_AUTO_CREATE_TOPICS_ENABLE: "false"
      KAFKA_GROUP_INITIAL_REBALANCE_DELAY_MS: 0
      KAFKA_GROUP_MIN_SESSION_TIMEOUT_MS: 1000
      KAFKA_LOG_DIRS: /var/lib/kafka/data
      # For each partition, so that an endless replay does not fill the disk.
      KAFKA_LOG_RETENTION_BYTES: ${RETENTION_BYTES:-268435456}
      KAFKA_LOG_SEGMENT_BYTES: 67108864
    ports: ["127.0.0.1:9092:9094"]
    volumes: ["kafka:/var/lib/kafka/data"]
    healthcheck:
      <<: *check
      test: [CMD, bash, -c, "exec 3<>/dev/tcp/127.0.0.1/9092"]

  worker: &worker
    <<: *role
    command: worker ${WORKER_FLAGS:-}
    environment: *replayed
    expose: [9401] # no host port, so that it scales
    healthcheck:
      <<: *check
      test: [CMD, python, -c, "import urllib.request as r; r.urlopen('http://127.0.0.1:9401/readyz')"]

  monitor: &monitor
    <<: *role
    command: monitor
    environment: *replayed
    ports: ["127.0.0.1:9400:9400"]
    healthcheck:
      <<: *check
      test: [CMD, python, -c, "import urllib.request as r; r.urlopen('http://127.0.0.1:9400/healthz')"]

  oracle:
    <<: *role
    command: >-
      oracle ${DATASET:-control-truncated} ${THRESHOLD:+--threshold=${THRESHOLD}}
      ${DATASET_FLAGS:-} ${ORACLE_FLAGS:-}
    environment: *replayed

  replay:
    <<: *role
    command: >-
      replay ${DATASET:-control-truncated} ${THRESHOLD:+--threshold=${THRESHOLD}}
      ${DATASET_FLAGS:-} --endless --rate=${RATE:-1000} ${SLOTS:+--slots=${SLOTS}}
      ${REPLAY_FLAGS:-} ${GRAFANA_TOKEN:+--grafana=http://grafana:3000}
    environment:
      <<: *replayed
      GRAFANA_TOKEN: ${GRAFANA_TOKEN:-}
    depends_on:
      worker: { condition: service_healthy }
      oracle: { condition: service_started }

  prometheus:
    image: prom/prometheus:v3.15.0
    restart: unless-stopped
    command:
      - --config.file=/etc/evenhand/prometheus.yml
      - --storage.tsdb.path=/prometheus
      - --storage.tsdb.retention.time=45d
      - --storage.tsdb.retention.size=4GB
    ports: ["127.0.0.1:9090:9090"]
    volumes:
      - ./dashboards/provisioning:/etc/evenhand:ro
      - prometheus:/prometheus
    healthcheck:
      <<: *check
      test: [CMD, wget, -qO/dev/null, "http://127.0.0.1:9090/-/ready"]

  grafana:
    image: grafana/grafana:12.4.11
    restart: unless-stopped
    # Unless GRAFANA_PASSWORD gives one, the admin's password is random and known to nobody.
    entrypoint:
      - sh
      - -c
      - export GF_SECURITY_ADMIN_PASSWORD="$${GRAFANA_PASSWORD:-$$(head -c 24 /dev/urandom | base64)}"; exec /run.sh
    environment:
      GRAFANA_PASSWORD: ${GRAFANA_PASSWORD:-}
      GF_AUTH_ANONYMOUS_ENABLED: "true"
      GF_AUTH_ANONYMOUS_ORG_ROLE: Viewer
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/evenhand/quality.json
      GF_DASHBOARDS_MIN_REFRESH_INTERVAL: 1s
      GF_ANALYTICS_REPORTING_ENABLED: "false"
      GF_ANALYTICS_CHECK_FOR_UPDATES: "false"
      GF_ANALYTICS_CHECK_FOR_PLUGIN_UPDATES: "false"
      GF_PLUGINS_PREINSTALL_DISABLED: "true"
      GF_NEWS_NEWS_FEED_ENABLED: "false"
    ports: ["127.0.0.1:3000:3000"]
    volumes:
      - ./dashboards/provisioning:/etc/evenhand:ro
      - ./dashboards/provisioning/grafana-datasource.yml:/etc/grafana/provisioning/datasources/evenhand.yml:ro
      - ./dashboards/provisioning/grafana-dashboards.yml:/etc/grafana/provisioning/dashboards/evenhand.yml:ro
      - grafana:/var/lib/grafana
    depends_on:
      prometheus: { condition: service_started }
    healthcheck:
      <<: *check
      test: [CMD, wget, -qO/dev/null, "http://127.0.0.1:3000/api/health"]

  # Real traffic has a worker and a monitor of its own. Prometheus finds all three by their aliases.
  gateway: &gateway
    <<: *role
    profiles: [gateway]
    command: gateway
    environment:
      <<: *real
      EVENHAND_API_KEY: ${EVENHAND_API_KEY:-}
    ports: ["127.0.0.1:8080:8080"]
    networks: { default: { aliases: [evenhand-gateway] } }
    depends_on:
      gateway-worker: { condition: service_healthy }
      gateway-monitor: { condition: service_started }
      grafana: { condition: service_started }
    healthcheck:
      <<: *check
      test: [CMD, python, -c, "import urllib.request as r; r.urlopen('http://127.0.0.1:8080/readyz')"]

  gateway-worker:
    <<: *worker
    profiles: [gateway]
    environment: *real
    networks: { default: { aliases: [worker] } }

  gateway-monitor:
    <<: *monitor
    profiles: [gateway]
    environment: *real
    ports: ["127.0.0.1:9402:9400"]
    networks: { default: { aliases: [monitor] } }

  # Those three in one process. It takes the gateway's port, so run one or the other.
  serve:
    <<: *gateway
    profiles: [serve]
    command: serve ${WORKER_FLAGS:-}
    networks: { default: { aliases: [evenhand-serve] } }
    depends_on:
      kafka: { condition: service_healthy }
      grafana: { condition: service_started }

volumes:
  kafka:
  cache:
  no-data: # stays empty; stands in when DATA_DIR is not set
  prometheus:
  grafana:
