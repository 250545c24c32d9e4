# Lamella and a separate viewer, both on loopback:
#   SLIDES=/data/slides LAMELLA_TOKEN=… docker compose -f docker/compose.yaml up --build
# Then open http://localhost:8000/#server=http://localhost:8080&slide=biopsy.svs&token=…
name: lamella

x-hardening: &hardening
  read_only: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  restart: unless-stopped

services:
  lamella:
    <<: *hardening
    image: lamella
    build: {context: .., dockerfile: docker/Dockerfile}
    environment:
      LAMELLA_TOKEN: ${LAMELLA_TOKEN:-}
      LAMELLA_ALLOW_ORIGIN: http://localhost:8000
    ports: ["127.0.0.1:8080:8080"]
    volumes:
      - ${SLIDES:?set SLIDES to the slide directory}:/slides:ro
      - data:/data
    tmpfs: [/tmp]

  viewer:
    <<: *hardening
    build: {context: .., dockerfile: docker/Dockerfile, target: viewer}
    init: true
    ports: ["127.0.0.1:8000:8000"]
    depends_on:
      lamella: {condition: service_healthy}

volumes:
  data:
