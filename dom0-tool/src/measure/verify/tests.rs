use super::*;

const INFO: &str = include_str!("../../../tests/samples/xl-info.txt");
const XPTI_ON: &str = include_str!("../../../tests/samples/xl-dmesg-xpti-on.txt");
const BAD: &str = include_str!("../../../tests/samples/xl-dmesg-bad-options.txt");

fn variant(options: &str) -> Variant {
    Variant {
        xen: options.to_owned().try_into().unwrap(),
        ..Variant::default()
    }
}

/// As if Xen had been booted with the options and had written that log.
fn proof(options: &str, log: &str) -> Verified {
    let mut info = XlInfo::parse(INFO).unwrap();
    info.command_line = format!("placeholder console=com1 {options}");
    xen(&variant(options), &info, &BootLog(log), "")
}

#[test]
fn accepts_what_the_log_bears_out() {
    for options in [
        "",
        "xpti",
        "xpti=true",
        "xpti=dom0=1,domu",
        "no-xpti xpti=on",
        "xpti=default",
        "pcid=off",
        "sched=credit2 sched-gran=cpu",
    ] {
        assert_eq!(proof(options, XPTI_ON), Ok(()), "{options}");
    }
}

#[test]
fn refuses_by_name_and_quotes_xen() {
    let cases = [
        (
            "xpti=bogus",
            BAD,
            "parameter \"xpti\" has invalid value \"bogus\"",
        ),
        ("nosuch=1", BAD, "parameter \"nosuch\" unknown!"),
        ("sched=null", BAD, "Could not find scheduler: null"),
        ("pcid=on", BAD, "(without PCID)"),
        ("pcid=no-xpti", XPTI_ON, "lacks PCID"),
        ("xpti=false", XPTI_ON, "Dom0 enabled"),
        ("xpti=no-dom0,domu=1", XPTI_ON, "Dom0 enabled"),
        ("sched-gran=core", XPTI_ON, "granularity: cpu"),
        ("sched=credit", XPTI_ON, "(credit2)"),
    ];
    for (options, log, quoted) in cases {
        let why = proof(options, log).unwrap_err();
        assert!(matches!(why, NoEffect(_)), "{why:?}");
        let why = why.to_string();
        assert!(
            why.contains(&format!("`{options}`")) && why.contains(quoted),
            "{why}"
        );
    }
}

#[test]
fn a_log_without_its_start_proves_nothing() {
    assert!(
        proof("nosuch=1", &BAD[300..])
            .unwrap_err()
            .to_string()
            .contains("conring_size")
    );
}

#[test]
fn an_option_must_be_the_last_of_its_name() {
    let options = variant("smt=0").xen;
    assert!(on_command_line(&options, "smt=1 smt=0", "").is_ok());
    for line in ["smt=0 smt=1", "smt=0 no-smt", "smt=00", ""] {
        assert!(on_command_line(&options, line, "").is_err(), "{line}");
    }
}

#[test]
fn pcid_follows_xpti_unless_set() {
    let mut info = XlInfo::parse(INFO).unwrap();
    info.has_pcid = true;
    let cases = [
        ("", XPTI_ON, true),
        ("", BAD, false),
        ("pcid=on", BAD, true),
        ("pcid=no-xpti", XPTI_ON, false),
        ("pcid=xpti=0", BAD, true),
        ("no-invpcid", XPTI_ON, false),
    ];
    for (line, log, expected) in cases {
        info.command_line = line.into();
        assert_eq!(xen_facts(&info, &BootLog(log)).pcid, expected, "{line}");
    }
}

#[test]
fn a_guest_must_show_its_options_in_effect() {
    let check = |options: &str| {
        let guest = Guest {
            linux: options.to_owned().try_into().unwrap(),
            ..Guest::default()
        };
        let facts = GuestFacts {
            command_line: Some(options.into()),
            vcpus: Some(16),
            pti: Some(false),
            lsms: Some("capability,apparmor".into()),
            ..GuestFacts::default()
        };
        linux(&guest, &facts)
    };
    for good in [
        "pti=off",
        "nopti",
        "pti=on pti=off",
        "lsm=apparmor",
        "selinux=0",
    ] {
        assert_eq!(check(good), Ok(()), "{good}");
    }
    for bad in [
        "pti=on",
        "pti=true",
        "lsm=apparmor,selinux",
        "security=smack",
        "apparmor=0",
    ] {
        assert!(check(bad).unwrap_err().to_string().contains(bad), "{bad}");
    }
}

#[test]
fn core_scheduling_needs_sibling_threads() {
    let log = |cpus| XPTI_ON.replace("cpu, 1 CPU per", &format!("core, {cpus} per"));
    assert_eq!(proof("sched-gran=core", &log("2 CPUs")), Ok(()));
    assert!(
        proof("sched-gran=core", &log("1 CPU"))
            .unwrap_err()
            .to_string()
            .contains("1 CPU per")
    );
}

#[test]
fn only_a_missing_option_is_worth_another_boot() {
    let mut info = XlInfo::parse(INFO).unwrap();
    info.threads_per_core = 2;
    let proof = |info: &XlInfo, options, log| xen(&variant(options), info, &BootLog(log), "");
    assert!(matches!(proof(&info, "smt=0", XPTI_ON), Err(NotBooted(_))));
    info.command_line = "smt=0 xpti=true".into();
    assert!(matches!(proof(&info, "smt=0", XPTI_ON), Err(NoEffect(_))));
    let silent = XPTI_ON.replace("XPTI (", "(");
    assert!(matches!(
        proof(&info, "xpti=true", &silent),
        Err(NoEffect(_))
    ));
}

#[test]
fn spec_ctrl_is_held_to_the_log_word_by_word() {
    assert_eq!(
        proof("spec-ctrl=no-ibrs,bti-thunk=retpoline,rsb=pv", XPTI_ON),
        Ok(())
    );
    for (options, word) in [
        ("spec-ctrl=no-verw,ssbd", "`ssbd`"),
        ("spec-ctrl=no-rsb", "`no-rsb`"),
    ] {
        let why = proof(options, XPTI_ON).unwrap_err().to_string();
        assert!(
            why.contains(word) && why.contains("Support for PV VMs"),
            "{why}"
        );
    }
}

#[test]
fn xen_4_13_has_no_line_on_granularity() {
    let mut info = XlInfo::parse(INFO).unwrap();
    (info.version, info.threads_per_core) = ("4.13.4".into(), 2);
    info.command_line = "sched-gran=core".into();
    let silent = XPTI_ON.replace("Scheduling granularity", "");
    let proof = |log: &str| xen(&variant("sched-gran=core"), &info, &BootLog(log), "");
    assert_eq!(proof(&silent), Ok(()));
    assert!(proof(&(silent + "(XEN) Falling back to sched-gran=cpu.\n")).is_err());
}
