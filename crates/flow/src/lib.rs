//! The flow document, its checks and its expressions.
