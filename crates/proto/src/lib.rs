//! The gRPC contracts, generated from `proto/`. Nothing here is written by hand.

tonic::include_proto!("countersign.v1");
