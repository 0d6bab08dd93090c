# Keeps `docker compose -f infra/compose.yaml` working for stacks whose passwords are in infra/.env.
name: glve-cedt
include:
  - deploy/compose.yaml
