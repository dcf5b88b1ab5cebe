# A stand-in for postgres:17, for machines with no container registry.
ARG BASE_IMAGE
FROM ${BASE_IMAGE}
RUN mkdir /etc/postgresql-common \
 && echo 'create_main_cluster = false' >/etc/postgresql-common/createcluster.conf \
 && echo 'path-exclude=/usr/lib/*/libLLVM*' >/etc/dpkg/dpkg.cfg.d/no-jit \
 && apt-get update \
 && DEBIAN_FRONTEND=noninteractive apt-get install -y --no-install-recommends postgresql-17 \
 && rm -rf /var/lib/apt/lists/* \
 && install -d -o postgres -m 700 /var/lib/postgresql/data
COPY start.sh /
ENV PATH=/usr/lib/postgresql/17/bin:$PATH PGDATA=/var/lib/postgresql/data
USER postgres
STOPSIGNAL SIGINT
CMD ["sh", "/start.sh"]
