# Two nodes on one PostgreSQL, behind a load balancer at http://127.0.0.1:3100.
# docs/install.md has the steps.
name: checkrein

x-node: &node
  build: ..
  restart: unless-stopped
  stop_grace_period: 50s
  read_only: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  # /data, which is only a cache here, gets a volume from the image.
  tmpfs: [/tmp]
  environment:
    CHECKREIN_ADMIN_KEY: ${CHECKREIN_ADMIN_KEY:?set it in deploy/.env}
    CHECKREIN_POSTGRES_URL: postgres://checkrein:${POSTGRES_PASSWORD:?set it in deploy/.env}@postgres/checkrein?sslmode=disable
    CHECKREIN_PUBLIC_URL: ${CHECKREIN_PUBLIC_URL:-http://127.0.0.1:3100}
  depends_on:
    postgres:
      condition: service_healthy

services:
  node-a: *node
  node-b: *node

  postgres:
    image: postgres:17
    restart: unless-stopped
    environment:
      POSTGRES_USER: checkrein
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?set it in deploy/.env}
    volumes:
      - postgres:/var/lib/postgresql/data
    healthcheck:
      # Over TCP, since the server that first sets the database up listens only on its socket.
      test: [CMD, pg_isready, --host=127.0.0.1, --username=checkrein]
      interval: 2s
      retries: 30

  balancer:
    image: haproxy:3.2-alpine
    restart: unless-stopped
    ports:
      - 127.0.0.1:3100:3100
    volumes:
      - ./haproxy.cfg:/usr/local/etc/haproxy/haproxy.cfg:ro
    depends_on: [node-a, node-b]

volumes:
  postgres:
