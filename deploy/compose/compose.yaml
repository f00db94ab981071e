# One broker, which publishes its events on NATS. Only this machine can reach it.
name: countersign

x-confined: &confined
  restart: unless-stopped
  read_only: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

services:
  broker:
    <<: *confined
    build: {context: ../.., dockerfile: deploy/Dockerfile}
    image: countersign:0.2.0
    command: [serve]
    environment:
      COUNTERSIGN_CONFIG: /etc/countersign/countersign.toml
    ports: ["127.0.0.1:7744:7744"]
    volumes:
      - ./config:/etc/countersign:ro
      - home:/var/lib/countersign
    networks: [default, bus]
    depends_on: [nats]

  # It takes no password, so only what joins the network `bus` can reach it.
  nats:
    <<: *confined
    image: nats:2.11.15-alpine
    command: [nats-server, --jetstream, --store_dir, /var/lib/nats, --addr, 0.0.0.0, --port, "4222"]
    volumes:
      - nats:/var/lib/nats
    networks: [bus]

networks:
  bus: {internal: true}

volumes:
  home:
  nats:
