//! The paths that a flow may take as its own `endpoint`.

/// The first segments of the gateway's own routes.
const RESERVED: [&str; 11] = [
    "v1",
    "healthz",
    "readyz",
    "metrics",
    "openapi.json",
    "mcp",
    "a2a",
    "stream",
    ".well-known",
    "engine-rest",
    "hooks",
];
const MAX_BYTES: usize = 255;

/// Refuses a path that is the gateway's, or that a client or a proxy might spell in another way.
pub fn check_endpoint(path: &str) -> Result<(), String> {
    let plain = |segment: &str| {
        !matches!(segment, "" | "." | "..")
            && segment.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_-.~".contains(&byte))
    };
    let Some(rest) = path.strip_prefix('/').filter(|rest| path.len() <= MAX_BYTES && rest.split('/').all(plain)) else {
        return Err(format!(
            "write a path like /orders/new, of up to {MAX_BYTES} bytes: after each \"/\" a name of letters, digits, \
             \"_\", \"-\", \".\" and \"~\""
        ));
    };
    let first = rest.split('/').next().unwrap_or_default();
    match RESERVED.iter().find(|reserved| reserved.eq_ignore_ascii_case(first)) {
        Some(reserved) => Err(format!("/{reserved} is the gateway's own; start with something else, like /api{path}")),
        None => Ok(()),
    }
}
