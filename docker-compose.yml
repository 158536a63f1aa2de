# Written by `deploy/apply.sh` from ./deploy/compose/plan.toml. Edit the plan, and not this file.
services:
  setup:
    build: {context: ., target: simulator}
    command: [provision, /plan.toml, /fleet, --compose, /deploy]
    user: 0:0
    cap_drop: [ALL]
    cap_add: [CHOWN, DAC_OVERRIDE, FOWNER]
    network_mode: none
    volumes: ['./deploy/compose/plan.toml:/plan.toml:ro', './deploy:/deploy:ro', 'operator-secrets:/fleet/operator',
      'postgres-secrets:/fleet/postgres', 'redis-secrets:/fleet/redis', 'broker-secrets:/fleet/broker',
      'cloud-secrets:/fleet/cloud', 'region-1-secrets:/fleet/region-1', 'region-2-secrets:/fleet/region-2',
      'gateway-1-secrets:/fleet/gateway-1', 'gateway-2-secrets:/fleet/gateway-2', 'gateway-3-secrets:/fleet/gateway-3',
      'gateway-4-secrets:/fleet/gateway-4', 'simulator-secrets:/fleet/simulator', 'prometheus-secrets:/fleet/prometheus',
      'grafana-secrets:/fleet/grafana', 'admin-secrets:/fleet/admin']
  postgres:
    image: postgres:17.11-bookworm
    user: 999:999
    restart: unless-stopped
    logging: {driver: local}
    cap_drop: [ALL]
    security_opt: ['no-new-privileges:true']
    depends_on:
      setup: {condition: service_completed_successfully}
    healthcheck:
      test: [CMD, pg_isready, -h, 127.0.0.1, -p, '5432', -U, spanwise]
      interval: 10s
      timeout: 10s
      retries: 6
      start_period: 2m
    volumes: ['postgres-secrets:/run/secrets:ro', 'postgres-data:/var/lib/postgresql/data']
    command: postgres -h 0.0.0.0 -p 5432 -c ssl=on -c ssl_cert_file=/run/secrets/tls.pem -c ssl_key_file=/run/secrets/tls.key
    environment: {POSTGRES_USER: spanwise, POSTGRES_DB: spanwise, POSTGRES_PASSWORD_FILE: /run/secrets/password}
    networks: [store]
    labels: {spanwise.config: 6b93af8ff891}
  redis:
    image: redis:7.4.11-bookworm
    user: 999:999
    restart: unless-stopped
    logging: {driver: local}
    cap_drop: [ALL]
    security_opt: ['no-new-privileges:true']
    depends_on:
      setup: {condition: service_completed_successfully}
    healthcheck: {test: REDISCLI_AUTH=$$(cat /run/secrets/password) redis-cli -h 127.0.0.1 -p 6379 --tls
        --cacert /run/secrets/ca.pem ping | grep -q PONG, interval: 10s, timeout: 10s, retries: 6, start_period: 2m}
    volumes: ['redis-secrets:/run/secrets:ro']
    command: redis-server /run/secrets/password.conf --bind 0.0.0.0 --port 0 --tls-port 6379 --tls-cert-file
      /run/secrets/tls.pem --tls-key-file /run/secrets/tls.key --tls-auth-clients no --save "" --maxmemory
      512mb --maxmemory-policy allkeys-lru
    networks: [store]
    labels: {spanwise.config: 56d7d648c6d9}
  broker:
    build: {context: ., target: simulator}
    restart: unless-stopped
    logging: {driver: local}
    cap_drop: [ALL]
    security_opt: ['no-new-privileges:true']
    read_only: true
    environment: {OMP_NUM_THREADS: '1'}
    depends_on:
      setup: {condition: service_completed_successfully}
    command: [broker, config.toml]
    healthcheck:
      test: [CMD, python3, -c, 'import socket; socket.create_connection((''127.0.0.1'', 8883))']
      interval: 10s
      timeout: 10s
      retries: 6
      start_period: 2m
    networks: [field]
    ports: ['127.0.0.1:8883:8883']
    volumes: ['broker-secrets:/etc/spanwise:ro', 'broker-data:/var/lib/spanwise']
    labels: {spanwise.config: 210a073449c5}
  cloud:
    build: {context: ., target: cloud}
    restart: unless-stopped
    logging: {driver: local}
    cap_drop: [ALL]
    security_opt: ['no-new-privileges:true']
    read_only: true
    environment: {OMP_NUM_THREADS: '1'}
    depends_on:
      setup: {condition: service_completed_successfully}
      postgres: {condition: service_healthy}
      redis: {condition: service_healthy}
    healthcheck:
      test: [CMD, spanwise, ready]
      interval: 10s
      timeout: 10s
      retries: 6
      start_period: 2m
    networks: [backbone, store, metrics]
    ports: ['127.0.0.1:8000:8000']
    volumes: ['cloud-secrets:/etc/spanwise', 'cloud-tmp:/tmp', 'cloud-data:/var/lib/spanwise']
    labels: {spanwise.config: 02ff308b6ccc}
  region-1:
    build: {context: ., target: region}
    restart: unless-stopped
    logging: {driver: local}
    cap_drop: [ALL]
    security_opt: ['no-new-privileges:true']
    read_only: true
    environment: {OMP_NUM_THREADS: '1'}
    depends_on:
      setup: {condition: service_completed_successfully}
    healthcheck:
      test: [CMD, spanwise, ready]
      interval: 10s
      timeout: 10s
      retries: 6
      start_period: 2m
    networks: [backbone]
    ports: ['127.0.0.1:8001:8001']
    volumes: ['region-1-secrets:/etc/spanwise', 'region-1-tmp:/tmp', 'region-1-data:/var/lib/spanwise']
    labels: {spanwise.config: 98ca6af9e3ca}
  region-2:
    build: {context: ., target: region}
    restart: unless-stopped
    logging: {driver: local}
    cap_drop: [ALL]
    security_opt: ['no-new-privileges:true']
    read_only: true
    environment: {OMP_NUM_THREADS: '1'}
    depends_on:
      setup: {condition: service_completed_successfully}
    healthcheck:
      test: [CMD, spanwise, ready]
      interval: 10s
      timeout: 10s
      retries: 6
      start_period: 2m
    networks: [backbone]
    ports: ['127.0.0.1:8002:8002']
    volumes: ['region-2-secrets:/etc/spanwise', 'region-2-tmp:/tmp', 'region-2-data:/var/lib/spanwise']
    labels: {spanwise.config: 4c6375efbffb}
  gateway-1:
    build: {context: ., target: edge}
    restart: unless-stopped
    logging: {driver: local}
    cap_drop: [ALL]
    security_opt: ['no-new-privileges:true']
    read_only: true
    environment: {OMP_NUM_THREADS: '1'}
    depends_on:
      setup: {condition: service_completed_successfully}
      broker: {condition: service_healthy}
    healthcheck:
      test: [CMD, spanwise, ready]
      interval: 10s
      timeout: 10s
      retries: 6
      start_period: 2m
    networks: [backbone, field]
    ports: ['127.0.0.1:8101:8101']
    volumes: ['gateway-1-secrets:/etc/spanwise', 'gateway-1-tmp:/tmp', 'gateway-1-data:/var/lib/spanwise']
    labels: {spanwise.config: 78f313a2ce40}
  gateway-2:
    build: {context: ., target: edge}
    restart: unless-stopped
    logging: {driver: local}
    cap_drop: [ALL]
    security_opt: ['no-new-privileges:true']
    read_only: true
    environment: {OMP_NUM_THREADS: '1'}
    depends_on:
      setup: {condition: service_completed_successfully}
      broker: {condition: service_healthy}
    healthcheck:
      test: [CMD, spanwise, ready]
      interval: 10s
      timeout: 10s
      retries: 6
      start_period: 2m
    networks: [backbone, field]
    ports: ['127.0.0.1:8102:8102']
    volumes: ['gateway-2-secrets:/etc/spanwise', 'gateway-2-tmp:/tmp', 'gateway-2-data:/var/lib/spanwise']
    labels: {spanwise.config: ad68f082fb41}
  gateway-3:
    build: {context: ., target: edge}
    restart: unless-stopped
    logging: {driver: local}
    cap_drop: [ALL]
    security_opt: ['no-new-privileges:true']
    read_only: true
    environment: {OMP_NUM_THREADS: '1'}
    depends_on:
      setup: {condition: service_completed_successfully}
      broker: {condition: service_healthy}
    healthcheck:
      test: [CMD, spanwise, ready]
      interval: 10s
      timeout: 10s
      retries: 6
      start_period: 2m
    networks: [backbone, field]
    ports: ['127.0.0.1:8103:8103']
    volumes: ['gateway-3-secrets:/etc/spanwise', 'gateway-3-tmp:/tmp', 'gateway-3-data:/var/lib/spanwise']
    labels: {spanwise.config: 2b549c2494d1}
  gateway-4:
    build: {context: ., target: edge}
    restart: unless-stopped
    logging: {driver: local}
    cap_drop: [ALL]
    security_opt: ['no-new-privileges:true']
    read_only: true
    environment: {OMP_NUM_THREADS: '1'}
    depends_on:
      setup: {condition: service_completed_successfully}
      broker: {condition: service_healthy}
    healthcheck:
      test: [CMD, spanwise, ready]
      interval: 10s
      timeout: 10s
      retries: 6
      start_period: 2m
    networks: [field]
    ports: ['127.0.0.1:8104:8104']
    volumes: ['gateway-4-secrets:/etc/spanwise', 'gateway-4-tmp:/tmp', 'gateway-4-data:/var/lib/spanwise']
    labels: {spanwise.config: 16206346f62f}
  tunnel-link:
    build: {context: ., target: simulator}
    restart: unless-stopped
    logging: {driver: local}
    cap_drop: [ALL]
    security_opt: ['no-new-privileges:true']
    read_only: true
    environment: {OMP_NUM_THREADS: '1'}
    depends_on:
      setup: {condition: service_completed_successfully}
    command: [link, '0.0.0.0:8202', 'region-2:8002', --up-s, '120', --down-s, '360']
    networks: [backbone, field]
  simulator:
    build: {context: ., target: simulator}
    restart: unless-stopped
    logging: {driver: local}
    cap_drop: [ALL]
    security_opt: ['no-new-privileges:true']
    read_only: true
    environment: {OMP_NUM_THREADS: '1'}
    depends_on:
      setup: {condition: service_completed_successfully}
      gateway-1: {condition: service_healthy}
      gateway-2: {condition: service_healthy}
      gateway-3: {condition: service_healthy}
      gateway-4: {condition: service_healthy}
    tmpfs: [/tmp]
    networks: [field]
    volumes: ['simulator-secrets:/etc/spanwise:ro']
    labels: {spanwise.config: fa0aa3798580}
  prometheus:
    image: prom/prometheus:v3.5.2
    user: 65534:65534
    restart: unless-stopped
    logging: {driver: local}
    cap_drop: [ALL]
    security_opt: ['no-new-privileges:true']
    depends_on:
      setup: {condition: service_completed_successfully}
    healthcheck:
      test: [CMD, wget, -q, -O, /dev/null, 'http://127.0.0.1:9090/-/ready']
      interval: 10s
      timeout: 10s
      retries: 6
      start_period: 2m
    volumes: ['prometheus-secrets:/run/secrets:ro', 'prometheus-data:/prometheus']
    command: [--config.file=/run/secrets/prometheus.yml, --storage.tsdb.path=/prometheus, --storage.tsdb.retention.time=1y,
      '--web.listen-address=0.0.0.0:9090']
    networks: [metrics]
    labels: {spanwise.config: c4441a35ce01}
  grafana:
    image: grafana/grafana:11.6.16
    user: '472:0'
    restart: unless-stopped
    logging: {driver: local}
    cap_drop: [ALL]
    security_opt: ['no-new-privileges:true']
    depends_on:
      setup: {condition: service_completed_successfully}
    healthcheck:
      test: [CMD, curl, --fail, --silent, --insecure, 'http://127.0.0.1:3000/api/health']
      interval: 10s
      timeout: 10s
      retries: 6
      start_period: 2m
    volumes: ['grafana-secrets:/run/secrets:ro', 'grafana-data:/var/lib/grafana']
    environment: {GF_PATHS_CONFIG: /run/secrets/grafana.ini, GF_PATHS_PROVISIONING: /run/secrets/provisioning,
      GF_SECURITY_ADMIN_PASSWORD__FILE: /run/secrets/password}
    networks: [metrics, dashboards]
    ports: ['127.0.0.1:3000:3000']
    labels: {spanwise.config: 44136fa355b3}
  admin:
    build: {context: ., target: simulator}
    cap_drop: [ALL]
    security_opt: ['no-new-privileges:true']
    profiles: [admin]
    command: [status]
    networks: [backbone, field]
    volumes: ['admin-secrets:/etc/spanwise:ro']
networks:
  backbone: {internal: false}
  dashboards: {internal: false}
  field: {internal: false}
  metrics: {internal: true}
  store: {internal: true}
volumes:
  operator-secrets: {}
  postgres-secrets: {}
  redis-secrets: {}
  broker-secrets: {}
  cloud-secrets: {}
  region-1-secrets: {}
  region-2-secrets: {}
  gateway-1-secrets: {}
  gateway-2-secrets: {}
  gateway-3-secrets: {}
  gateway-4-secrets: {}
  simulator-secrets: {}
  prometheus-secrets: {}
  grafana-secrets: {}
  admin-secrets: {}
  postgres-data: {}
  broker-data: {}
  cloud-tmp: {}
  cloud-data: {}
  region-1-tmp: {}
  region-1-data: {}
  region-2-tmp: {}
  region-2-data: {}
  gateway-1-tmp: {}
  gateway-1-data: {}
  gateway-2-tmp: {}
  gateway-2-data: {}
  gateway-3-tmp: {}
  gateway-3-data: {}
  gateway-4-tmp: {}
  gateway-4-data: {}
  prometheus-data: {}
  grafana-data: {}
