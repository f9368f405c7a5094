//! Outbound calls to HTTP and MCP tools.
