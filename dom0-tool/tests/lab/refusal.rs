//! A variant that is not in force gives no sample.

use crate::lab::Lab;

fn is_refused(option: &str, xens_line: &str) {
    // This seed boots the second variant first.
    let matrix = format!(
        "boots = 1\nrepeats = 1\nseed = 2\nworkloads = ['probe-cpu']\nguest.vcpus = 1\n\
         [[variant]]\nname = 'good'\n[[variant]]\nname = 'bad'\nxen = '{option}'"
    );
    let lab = Lab::new(&option.replace('=', "-"), &matrix);
    lab.run("")
        .exits(3)
        .says("variant bad is not in force")
        .says(&format!("`{option}`"))
        .says(xens_line);
    let status = lab.status();
    let mut bad = status["boots"]
        .as_array()
        .unwrap()
        .iter()
        .filter(|boot| boot["variant"] == "bad");
    assert!(
        bad.next()
            .is_some_and(|boot| boot["state"] == "refused" && boot["runs"] == 0),
        "{status:#}"
    );
    assert!(bad.next().is_none() && lab.qemus().is_empty());
}

#[test]
fn a_bad_value() {
    is_refused(
        "xpti=bogus",
        "parameter \"xpti\" has invalid value \"bogus\"",
    );
}

#[test]
#[ignore = "slow: make test-slow"]
fn a_scheduler_that_is_not_built() {
    is_refused("sched=null", "Could not find scheduler: null");
}

#[test]
#[ignore = "slow: make test-slow"]
fn pcid_on_a_cpu_without_it() {
    is_refused("pcid=on", "(without PCID)");
}

#[test]
#[ignore = "slow: make test-slow"]
fn a_variant_that_panics_is_given_up_and_the_other_goes_on() {
    let matrix = "boots = 2\nrepeats = 1\nworkloads = ['probe-cpu']\nguest.vcpus = 1\n\
                  [[variant]]\nname = 'good'\n[[variant]]\nname = 'bad'\nxen = 'dom0_mem=4M'";
    let lab = Lab::new("panic", matrix);
    lab.run("").exits(3).says("Panic on CPU");
    let status = lab.status();
    assert!(
        status["state"] == "finished" && status["complete"] == 2 && status["given_up"] == 2,
        "{status:#}"
    );
}
