//! The command's input, table and errors.

use crate::table::{parse, samples};

#[test]
fn utf_16_on_standard_input_gives_a_table() {
    let saved: Vec<u8> = "\u{feff}Time: 1.250\r\n"
        .encode_utf16()
        .flat_map(u16::to_le_bytes)
        .collect();
    let run = parse("Hackbench").arg("-").write_stdin(saved).assert();
    run.success()
        .stdout("metric  value  unit\ntime     1.25  s\n");
}

#[test]
fn bad_input_exits_2_and_says_why() {
    for (tool, file, why) in [
        ("wrk", "absent.txt", "No such file"),
        ("wrk", ".", "directory"),
        ("wrk", "/dev/zero", "64 MiB"),
        ("wrk", "/dev/null", "found no `Requests/sec:`"),
        ("wrk", "wrk-404.txt", "Non-2xx"),
        ("wrok", "wrk.txt", "possible values"),
    ] {
        let run = parse(tool)
            .arg(samples().join(file))
            .assert()
            .code(2)
            .stdout("");
        let said = String::from_utf8_lossy(&run.get_output().stderr);
        assert!(said.contains(why), "{said}");
    }
}
