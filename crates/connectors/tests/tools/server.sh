#!/bin/sh
# An MCP server on stdio. It notes its start, each call and its end in the file `log`.
echo start >>log
echo "A banner that is not JSON"
answer() { printf '{"jsonrpc":"2.0","id":%s,%s}\n' "$id" "$1"; }
tool() { printf '{"name":"%s","inputSchema":{"type":"object"}}' "$1"; }
while read -r line; do
    id=${line#*\"id\":}
    id=${id%%,*}
    case $line in
    *'"server/discover"'*) answer '"error":{"code":-32601,"message":"unknown"}' ;;
    *'"initialize"'*)
        answer '"result":{"protocolVersion":"2025-06-18","capabilities":{},"serverInfo":{"name":"sh","version":"1"}}' ;;
    *'"tools/list"'*) answer "\"result\":{\"tools\":[$(tool env),$(tool die),$(tool hang)]}" ;;
    *'"name":"env"'*)
        echo env >>log
        answer "\"result\":{\"structuredContent\":{\"given\":\"$GIVEN\",\"leaked\":\"$CARGO_PKG_VERSION\"}}" ;;
    *'"name":"die"'*) echo die >>log && exit 1 ;;
    *'"name":"hang"'*) echo hang >>log ;;
    esac
done
echo end >>log
