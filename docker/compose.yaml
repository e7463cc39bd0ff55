# A scheduler, two workers and a job:  docker compose -f docker/compose.yaml run --build job
# Whoever reaches a Dask scheduler can run code on it, so its ports are published on loopback only.
name: streamcluster

x-service: &service
  image: streamcluster
  read_only: true
  init: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  tmpfs: [/tmp]
  volumes: ["data:/data", /var/tmp]  # scratch files go to a disk, since /tmp is memory

services:
  scheduler:
    <<: *service
    build: {context: .., dockerfile: docker/Dockerfile}
    command: [dask, scheduler, --port, "8786", --no-dashboard]
    ports: ["127.0.0.1:8786:8786"]

  worker:
    <<: *service
    command: [dask, worker, "tcp://scheduler:8786", --nthreads, "2", --memory-limit, 4GB, --no-dashboard,
              --local-directory, /var/tmp]
    depends_on: [scheduler]
    deploy: {replicas: 2}

  job:
    <<: *service
    command:
      - sh
      - -c
      - >-
        streamcluster demo -o demo &&
        exec streamcluster fit demo/blobs-2000000.zarr -k 12 -o segments --scheduler tcp://scheduler:8786
    depends_on: [worker]

volumes:
  data:
