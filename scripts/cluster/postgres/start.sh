#!/bin/sh
# Obeys the variables of the official image that compose.yaml and the tests set.
set -eu
if [ ! -f "$PGDATA/PG_VERSION" ]; then
  echo "$POSTGRES_PASSWORD" >/tmp/password
  initdb --no-sync --encoding=UTF8 --username="$POSTGRES_USER" --pwfile=/tmp/password
  echo "host all all all scram-sha-256" >>"$PGDATA/pg_hba.conf"
  echo "CREATE DATABASE \"$POSTGRES_USER\"" | postgres --single postgres
fi
exec postgres -c listen_addresses='*' -c jit=off
