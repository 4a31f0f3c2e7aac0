# One server on this host's first GPU. docs/deployment.md says how to write config/tenants.toml.
name: opwire
services:
  opwire:
    image: opwire
    build:
      context: ..
      args:
        EXTRA: ${EXTRA:-cuda12}
    command:
      - --device=cuda
      - --tenants=/etc/opwire/tenants.toml
      - --metrics-listen=0.0.0.0:9464
      - --local-socket=/run/opwire/gpu0.sock
    volumes:
      # The folder, not the file, so that the server sees a file that an editor has replaced.
      - ${CONFIG:-./config}:/etc/opwire:ro
      - socket:/run/opwire
    ports:
      # Add TLS before you publish beyond loopback: tokens would travel in the clear.
      - ${PUBLISH:-127.0.0.1}:50051:50051
      - 127.0.0.1:9464:9464
    deploy:
      resources:
        reservations:
          devices:
            - {driver: nvidia, count: 1, capabilities: [gpu]}
    restart: unless-stopped # The server exits after a device fault.
    stop_grace_period: 80s # --drain-limit, and time to deliver replies.
    read_only: true
    tmpfs: [/tmp]
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]
volumes:
  # Other containers mount this, and connect to unix:/run/opwire/gpu0.sock for shared memory.
  socket:
