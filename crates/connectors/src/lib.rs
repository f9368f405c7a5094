//! Outbound calls to HTTP and MCP tools. It must not know runs or policy, and it repeats no call that may have run.

mod endpoint;
mod failure;
mod http_tool;
mod mcp;
mod outline;
mod secrets;
mod tls;
mod tool;
mod toolbox;
mod url_template;

pub use async_trait::async_trait;
pub use outline::{Mishap, Outline};
pub use tool::{DEFAULT_TIMEOUT, Definition, Request, Tool, Transport};
pub use toolbox::{ConnectError, Toolbox};
