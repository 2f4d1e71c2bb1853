# A scheduler, two workers and a client on one private network. See docs/clusters/docker.md.
name: pilot-dask

x-member: &member
  image: pilot-dask
  init: true
  user: ${OWNER:?set OWNER to the user and group that own the certificates, as 1000:1000}
  working_dir: /tmp
x-tls: &tls ${TLS:?set TLS to the folder of certificates}:/tls:ro
x-data: &data ${DATA:?set DATA to the folder that holds the atlas}:/data:ro

services:
  scheduler:
    <<: *member
    build: {context: .., dockerfile: deploy/Dockerfile}
    command: [cluster, scheduler, --tls, /tls]
    volumes: [*tls]
  worker:
    <<: *member
    command: [cluster, worker, "tls://scheduler:8786", --tls, /tls, --nthreads, "4", --memory-limit, 8GB]
    volumes: [*tls, *data]
    depends_on: [scheduler]
    restart: unless-stopped
    deploy: {replicas: 2}
  client:
    <<: *member
    profiles: [client]
    volumes: [*tls, *data, "${RESULTS:?set RESULTS to a folder for the results}:/results"]
    depends_on: [worker]
