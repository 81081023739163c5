# One image for the worker, the server and the agent. In a cluster it needs nothing more. Outside one, a kubeconfig may
# run a credential plugin: --build-arg PLUGIN=aws, azure or gcp adds that cloud's.
ARG PLUGIN=none

FROM python:3.11-slim AS none
# tini passes SIGTERM on from the first moment, and reaps what a credential plugin leaves.
RUN apt-get update && apt-get install -y --no-install-recommends ca-certificates tini && rm -rf /var/lib/apt/lists/* \
    && useradd --uid 10001 --no-create-home --home-dir /tmp drover
# The base image has no bytecode, and a container with a read-only file system would compile it at every start.
RUN python -m compileall -q -j 0 "$(python -c 'import sysconfig; print(sysconfig.get_path("stdlib"))')"

# Each has an environment of its own, as it pins other versions of the SDKs.
FROM none AS aws
RUN python -m venv /opt/plugin && /opt/plugin/bin/pip install --no-cache-dir awscli \
    && ln -s /opt/plugin/bin/aws /usr/local/bin/

FROM none AS azure
RUN python -m venv /opt/plugin && /opt/plugin/bin/pip install --no-cache-dir azure-cli \
    && printf '#!/bin/sh\nexec /opt/plugin/bin/python -m azure.cli "$@"\n' >/usr/local/bin/az \
    && chmod +x /usr/local/bin/az && az aks install-cli

FROM google/cloud-sdk:alpine AS gcloud
RUN gcloud components install --quiet gke-gcloud-auth-plugin && rm -rf /google-cloud-sdk/.install/.backup

FROM none AS gcp
COPY --from=gcloud /google-cloud-sdk /opt/plugin
RUN ln -s /opt/plugin/bin/gcloud /opt/plugin/bin/gke-gcloud-auth-plugin /usr/local/bin/

FROM ${PLUGIN}
# The dependencies have a layer of their own, which a change to the source leaves in the cache. py-rattler is left out,
# as it only fetches the servers of the lab and of `--embedded`.
COPY pyproject.toml constraints.txt /usr/src/drover/
RUN cd /usr/src/drover \
    && python -c 'import tomllib; print(*tomllib.load(open("pyproject.toml", "rb"))["project"]["dependencies"], sep="\n")' \
        | grep -v '^py-rattler' >requirements.txt \
    && python -m venv --without-pip /opt/drover \
    && pip --python /opt/drover/bin/python install --no-cache-dir --no-compile -c constraints.txt -r requirements.txt \
    && python -m compileall -q -j 0 /opt/drover/lib
COPY . /usr/src/drover/
RUN pip --python /opt/drover/bin/python install --no-cache-dir --no-deps /usr/src/drover \
    && ln -s /opt/drover/bin/drover /usr/local/bin/
# Plugins keep their tokens under HOME, which any user id can write to.
ENV HOME=/tmp USER=drover
USER 10001:10001
ENTRYPOINT ["tini", "-s", "--", "drover"]
CMD ["worker"]
