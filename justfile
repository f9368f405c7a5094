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

# Format the code
fmt:
    cargo fmt --all

# Check format and lints, then run every test
ci:
    .ci/run
