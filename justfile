set positional-arguments

# List the recipes
default:
    @just --list

# Run the payment demo
demo:
    cargo run --release -- demo

# Install the `countersign` command
install:
    cargo install --locked --path crates/cli

# Run every test, or those whose names hold a word
test *args:
    .ci/test "$@"

# Run the simulator's long set on every core
simulate seeds="100000":
    SIMULATOR_SEEDS="$1" cargo test --release --locked -p countersign-executor --test simulator

# Compare the guardian's Rego with the real OPA, which micromamba installs into .tools
opa:
    test -x .tools/opa/bin/opa || micromamba create --yes --quiet --prefix "$PWD/.tools/opa" --channel conda-forge opa=1.17
    PATH="$PWD/.tools/opa/bin:$PATH" cargo test --locked -p countersign-guardian -- --include-ignored rego::

# Measure beside other engines, such as `just bench cluster --peers dbos`
bench shape="embedded" *args="--peers=restate":
    cargo build --release --locked
    crates/bench/compare.py target/release/countersign "$@"

# Measure how time and storage grow with the size of a job
scale:
    cargo build --release --locked
    crates/bench/scale.py target/release/countersign

# Lint the gRPC contracts with buf, which micromamba installs into .tools
proto:
    . .ci/install && conda_tools buf buf=1.66 && buf lint proto

# Format the code
fmt:
    cargo fmt --all

# Check format and lints, then run every test
ci:
    .ci/run
