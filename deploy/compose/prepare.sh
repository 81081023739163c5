#!/bin/sh
# Writes .env and .drover/ for docker-compose.yml, from kubectl's current context. It keeps all that exists.
set -eu
cd "$(dirname "$0")/../.."
umask 077
mkdir -p .drover

secret() { od -An -N32 -tx1 /dev/urandom | tr -d ' \n'; }

# Only a command that succeeds leaves its file.
write() {
  file=$1
  shift
  if [ ! -e "$file" ]; then
    content=$("$@")
    printf '%s\n' "$content" >"$file"
    echo "wrote $file"
  fi
}

variables() {
  echo "DROVER_USER=$(id -u):$(id -g)"
  echo "POSTGRES_PASSWORD=$(secret)"
  case $(kubectl --kubeconfig .drover/kubeconfig config view -o 'jsonpath={.users[0].user.exec.command}') in
  *aws) echo "COMPOSE_FILE=docker-compose.yml:deploy/compose/aws.yml" ;;
  *kubelogin) echo "COMPOSE_FILE=docker-compose.yml:deploy/compose/azure.yml" ;;
  *gke-gcloud-auth-plugin) echo "COMPOSE_FILE=docker-compose.yml:deploy/compose/gcp.yml" ;;
  esac
}

# A copy of one context, so that a later `kubectl config use-context` cannot turn open operations on another cluster.
write .drover/kubeconfig kubectl config view --minify --flatten
write .drover/settings.yaml echo "# Drover's settings: see docs/reference/settings.md. This folder is /etc/drover to it."
write .drover/alert-token secret
write .drover/tokens.yaml echo "\"$(id -un)\": {role: operator, token: drover_$(secret)}"
grep -qs ^DROVER_USER= .env || { echo && variables; } >>.env

echo "Drover will run against $(kubectl --kubeconfig .drover/kubeconfig config current-context)."
echo "Next: docker compose up --build --wait. Sign in at http://127.0.0.1:9420 with the token in .drover/tokens.yaml."
