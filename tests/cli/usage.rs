use crate::support::{finish, nodegate, run};

#[test]
fn bad_usage_exits_2() {
    for args in [&[][..], &["no-such-command"], &["completions", "--no-such-flag"]] {
        let ran = run(args);
        assert_eq!((ran.code, ran.stdout.as_str()), (2, ""), "{args:?}");
        assert!(ran.stderr.contains("Usage:"), "{ran:?}");
    }
}

#[test]
fn a_closed_pipe_is_no_error_and_a_full_disk_is() {
    let (reader, writer) = std::io::pipe().unwrap();
    drop(reader);
    let ran = finish(nodegate(&["completions", "bash"]).stdout(writer));
    assert_eq!((ran.code, ran.stderr.as_str()), (0, ""));

    let full = std::fs::File::options().write(true).open("/dev/full").unwrap();
    let ran = finish(nodegate(&["completions", "bash"]).stdout(full));
    assert_eq!(ran.code, 1);
    assert!(ran.stderr.contains("can't write to standard output"), "{ran:?}");
}
