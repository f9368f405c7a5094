//! Holds the table of methods to the contracts.

use std::collections::BTreeSet;

use countersign_proto::DESCRIPTORS;
use prost::Message;
use prost_types::{DescriptorProto, FileDescriptorSet, MethodDescriptorProto};

use super::methods::{Kind, METHODS, Method, PACKAGE, Who};
use crate::Service;

/// Each method's path, its description, and that of its request.
fn contracts() -> Vec<(String, MethodDescriptorProto, DescriptorProto)> {
    let mut all = Vec::new();
    for file in FileDescriptorSet::decode(DESCRIPTORS).unwrap().file {
        for (service, method) in file.service.iter().flat_map(|it| it.method.iter().map(move |method| (it, method))) {
            let request = file.message_type.iter().find(|it| method.input_type().ends_with(&format!(".{}", it.name())));
            let path = format!("/{}.{}/{}", file.package(), service.name(), method.name());
            all.push((path, method.clone(), request.unwrap().clone()));
        }
    }
    all
}

#[test]
fn the_table_has_one_row_for_each_method() {
    let mut rows: Vec<_> = METHODS.iter().map(|method| format!("{PACKAGE}{}", method.name)).collect();
    let mut methods: Vec<_> = contracts().into_iter().map(|(path, ..)| path).collect();
    rows.sort();
    methods.sort();
    assert_eq!(rows, methods);
}

#[test]
fn each_request_has_the_fields_that_its_row_relies_on() {
    for (path, contract, request) in contracts() {
        let row = Method::at(&path).unwrap();
        let number = |name| request.field.iter().find(|field| field.name() == name).map(|field| field.number());
        assert_eq!((contract.client_streaming(), contract.server_streaming()), (false, row.kind.streams()), "{path}");
        let wait = [(Kind::Start, 5), (Kind::Poll, 3)].into_iter().find(|(kind, _)| *kind == row.kind);
        assert_eq!(number("wait_ms"), wait.map(|(_, number)| number), "{path}");
        if row.callers.contains(&Who::Client) {
            assert!(number("caller") == Some(1) || request.field.is_empty(), "{path} would not know its client");
        }
    }
}

#[test]
fn each_service_links_to_just_those_that_it_may_call() {
    for service in Service::ALL {
        let rows = METHODS.iter().filter(|method| method.callers.contains(&Who::Peer(service)));
        let called: BTreeSet<_> =
            rows.map(|method| method.name.split_once("Service/").unwrap().0.to_lowercase()).collect();
        assert_eq!(called, service.peers().map(|peer| peer.to_string()).collect());
    }
}

#[test]
fn the_manual_says_who_may_call_each_method() {
    let manual = include_str!("../../../../docs/security.md");
    for method in METHODS {
        let name = format!("`{}`", method.name.split_once('/').unwrap().1);
        let row = manual.lines().find(|line| line.starts_with('|') && line.contains(&name)).expect(&name);
        let callers = method.callers.iter().map(|who| match who {
            Who::Peer(service) => service.name(),
            Who::Client => "clients",
        });
        assert!(row.ends_with(&format!("| {} |", callers.collect::<Vec<_>>().join(", "))), "{name}: {row}");
    }
}
