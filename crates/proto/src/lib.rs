//! The gRPC contracts, generated from `proto/`. Nothing here is written by hand.

tonic::include_proto!("countersign.v1");

/// The contracts themselves, as an encoded `FileDescriptorSet`.
pub const DESCRIPTORS: &[u8] = tonic::include_file_descriptor_set!("descriptors");
