#!/bin/sh
# Makes the cluster's certificates and passwords in a folder for each container, and keeps any that exist.
# The first argument is the folder above those. Any others go to `countersign certs init`.
set -eu
umask 077

with_tables="gateway orchestrator executor"
on_the_bus="orchestrator executor"

# Nothing renews them unasked, so they last as long as `certs` allows.
countersign certs init --days 3650 "$@"
cd "$1"

# Replaces a file with standard input, in one step.
write() {
    cat >"$1.new"
    sync "$1.new"
    mv "$1.new" "$1"
}

# Makes a password in a file that has none, and sets $password to it.
password_in() {
    [ -s "$1" ] || od -An -N24 -tx1 /dev/urandom | tr -d ' \n' | write "$1"
    password=$(cat "$1")
}

for user in postgres $with_tables; do
    password_in "$user/postgres-password"
    echo "*:*:*:$user:$password" | write "$user/pgpass"
done

{
    echo "CREATE DATABASE countersign;"
    printf '%s\n' '\connect countersign'
    for user in $with_tables; do
        echo "CREATE ROLE $user LOGIN PASSWORD '$(cat "$user/postgres-password")';"
        echo "CREATE SCHEMA countersign_$user AUTHORIZATION $user;"
        # Postgres asks for this before it looks whether the schema of a CREATE SCHEMA IF NOT EXISTS is there.
        echo "GRANT CREATE ON DATABASE countersign TO $user;"
    done
} | write postgres/roles.sql

mkdir -p subscriber
for user in $on_the_bus subscriber; do
    password_in "$user/nats-password"
    echo "${user}_password: '$password'"
done | write nats/passwords.conf
