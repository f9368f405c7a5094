//! `countersign demo`.

use tokio::process::Command;

use crate::harness::*;

#[tokio::test]
async fn the_demo_takes_each_path_and_the_commands_that_it_prints_work() {
    let folder = tempfile::tempdir().unwrap();
    let mut demo = Process::spawn(countersign(folder.path(), &["demo", "--listen", "127.0.0.1:0"]));
    demo.says("Ctrl-C").await;
    let shown = demo.output();

    let outputs: Vec<_> = shown.lines().filter(|line| line.contains("\"paid\"")).collect();
    let expected = ["\"example-primary\"", "\"example-fallback\"", "card was declined", "fraud score is 0.97"];
    assert_eq!(outputs.len(), expected.len(), "{shown}");
    outputs.iter().zip(expected).for_each(|(output, part)| assert_says(output, part));

    let pasted =
        shown.lines().filter(|line| line.starts_with("  export ") || line.contains(env!("CARGO_BIN_EXE_countersign")));
    let mut shell = Command::new("sh");
    shell.args(["-ec", &pasted.collect::<Vec<_>>().join("\n")]).current_dir(&folder).env_clear();
    let after = finish(shell, "").await.exits(0);
    assert_says(&after.stderr, "a charge above 5000");
    for part in ["\"paid\": true", "Verified"] {
        assert_says(&after.stdout, part);
    }

    demo.signal("INT").await;
    assert!(demo.ended().await.success());
    assert_eq!(folder.path().read_dir().unwrap().count(), 0, "it leaves nothing behind");
}
