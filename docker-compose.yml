x-greenfly: &greenfly
  build: .
  init: true
  restart: unless-stopped
  stop_grace_period: 20s
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  depends_on:
    redis:
      condition: service_healthy

services:
  api:
    <<: *greenfly
    command: [greenfly, serve, --host, 0.0.0.0, --port, "8000"]
    environment:
      GREENFLY_REDIS_URL: redis://redis:6379/0
      GREENFLY_DATA_DIR: /data
      GREENFLY_API_KEYS: ${GREENFLY_API_KEYS:-}
      GREENFLY_ALLOWED_HOSTS: ${GREENFLY_ALLOWED_HOSTS:-}
      # Safe only while the port below stays on 127.0.0.1. Remove this line before you publish it more widely.
      GREENFLY_ALLOW_NO_KEYS: "true"
    ports:
      - 127.0.0.1:8000:8000
    volumes:
      - files:/data
    healthcheck:
      test: [CMD, python, -c, "import urllib.request; urllib.request.urlopen('http://127.0.0.1:8000/healthz')"]
      interval: 15s
      timeout: 5s
      start_period: 20s

  worker:
    <<: *greenfly
    command: [greenfly, worker]
    environment:
      GREENFLY_REDIS_URL: redis://redis:6379/0
      GREENFLY_DATA_DIR: /data
    volumes:
      - files:/data
      - weights:/weights
    healthcheck:
      test: [CMD, greenfly, worker, --check]
      interval: 30s
      timeout: 15s
      start_period: 10m

  redis:
    image: redis:8-alpine
    command:
      [redis-server, --port, "6379", --dir, /data, --appendonly, "yes", --appendfsync, always, --maxmemory-policy, noeviction]
    restart: unless-stopped
    volumes:
      - redis:/data
    healthcheck:
      test: [CMD, redis-cli, -p, "6379", -e, ping]
      interval: 5s
      timeout: 3s
      retries: 12

volumes:
  files:
  redis:
  weights:
