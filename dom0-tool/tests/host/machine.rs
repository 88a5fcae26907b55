//! One test host. Each boot is a QEMU of its own, since a reset within one is very slow.
//!
//! Its network has no way out; ssh reaches it through a port on 127.0.0.1.

use std::fs;
use std::net::TcpListener;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Output, Stdio};
use std::thread;
use std::time::{Duration, Instant};

use serde_json::Value;

use crate::kit::{self, DISK, DIST, assert_has};

/// Far above what a boot takes on a busy machine.
const BOOT_LIMIT: Duration = Duration::from_secs(1500);
const IDLE: &str = "The test host is idle";

const SMALL: &str = "-accel tcg -cpu qemu64 -m 1280";
/// One thread takes its pCPUs in turn, so that none spins while another waits for a real core.
const SERVER: &str = "-accel tcg,thread=single -cpu qemu64,+svm,+npt -smp 4,sockets=2 -m 2048 \
    -object memory-backend-ram,id=a,size=1G -numa node,memdev=a,cpus=0-1 \
    -object memory-backend-ram,id=b,size=1G -numa node,memdev=b,cpus=2-3";

/// A PVH dom0 needs an IOMMU, and QEMU emulates only AMD's virtualisation.
const WITH_IOMMU: &str = "-machine q35 -accel tcg -cpu qemu64,+svm,+npt -m 1280 -device intel-iommu,intremap=on \
    -global virtio-pci.iommu_platform=on -global virtio-pci.disable-legacy=on";

/// All that xptibench may change, and must put back.
const STATE: &str = "cat /proc/cmdline; [ ! -e /proc/xen/capabilities ] || xl info xen_commandline; \
    ls -A /boot /boot/grub /etc/systemd/system/ /etc/systemd/system/multi*; md5sum /boot/grub/*.cfg; grub-editenv - list | grep '=.' || true";

#[derive(Clone, Copy, PartialEq)]
pub enum Firmware {
    Bios,
    Uefi,
}

pub struct Machine {
    pub folder: PathBuf,
    pub port: u16,
    /// How many boots have begun.
    pub boots: u32,
    /// More than this is a loop.
    most_boots: u32,
    firmware: Firmware,
    /// For QEMU.
    hardware: &'static str,
    qemu: Option<Child>,
    boot_began: Instant,
    state_before: String,
}

impl Machine {
    pub fn new(name: &str, firmware: Firmware, most_boots: u32) -> Self {
        let folder = kit::fresh_folder(name);
        let free = TcpListener::bind("127.0.0.1:0").unwrap();
        let machine = Self {
            folder,
            port: free.local_addr().unwrap().port(),
            boots: 0,
            most_boots,
            firmware,
            hardware: SMALL,
            qemu: None,
            boot_began: Instant::now(),
            state_before: String::new(),
        };
        machine.add_disk("disk.img");
        machine
    }

    /// With four pCPUs on two nodes, AMD-V, and the disk whose /boot is a partition.
    pub fn into_server(mut self) -> Self {
        self.add_disk("server.img");
        fs::rename(self.folder.join("server.img"), self.folder.join("disk.img")).unwrap();
        self.hardware = SERVER;
        self
    }

    pub fn with_pvh_dom0(mut self) -> Self {
        self.edit_disk("dump /boot/grub/grub.cfg grub.cfg");
        self.edit_disk("rm /boot/grub/grub.cfg");
        let usual = fs::read_to_string(self.folder.join("grub.cfg")).unwrap();
        // VT-d cannot walk AMD's nested page tables.
        let pvh = (usual.replace("console=com1", "console=com1 dom0=pvh iommu=no-sharept"))
            .replace("console=hvc0", "console=hvc0 pci=nomsi");
        self.write("/boot/grub/grub.cfg", &pvh);
        self.hardware = WITH_IOMMU;
        self
    }

    pub fn add_disk(&self, name: &str) {
        let mut copy = Command::new("cp");
        kit::run(
            copy.arg("--sparse=always")
                .arg(DISK.join(name))
                .arg(&self.folder),
        );
    }

    fn edit_disk(&self, request: &str) {
        assert!(self.qemu.is_none());
        let mut debugfs = Command::new("/sbin/debugfs");
        debugfs.args(["-w", "-R", request, "disk.img?offset=1048576"]);
        let said = debugfs.current_dir(&self.folder).output().unwrap().stderr;
        let said = String::from_utf8_lossy(&said);
        // It exits 0 whatever happens. The first line is its version.
        assert_eq!(said.lines().count(), 1, "{request}: {said}");
    }

    /// Before the first boot. Copying through emulated ssh is slow.
    pub fn copy_in(&self, file: &Path, to: &str) {
        self.edit_disk(&format!("write \"{}\" {to}", file.display()));
    }

    pub fn write(&self, to: &str, text: &str) {
        let file = self.folder.join("text");
        fs::write(&file, text).unwrap();
        self.copy_in(&file, to);
    }

    /// As /root/image, beside the static binary.
    pub fn copy_in_image(&self, image: &Path) {
        self.edit_disk("mkdir /root/image");
        for file in fs::read_dir(image).unwrap().map(Result::unwrap) {
            let to = format!("/root/image/{}", file.file_name().display());
            self.copy_in(&file.path(), &to);
        }
    }

    pub fn copy_in_program(&self) {
        self.copy_in(&DIST.join("xptibench"), "/usr/local/bin/xptibench");
    }

    fn power_on(&mut self) {
        self.boots += 1;
        assert!(
            self.boots <= self.most_boots,
            "it loops: boot {}",
            self.boots
        );
        let mut qemu = Command::new("setpriv");
        qemu.args(["--pdeathsig", "KILL"])
            .arg(kit::qemu())
            .args(["-nodefaults", "-no-reboot"])
            .args(["-display", "none"])
            .args(self.hardware.split(' '))
            .args(["-serial", &format!("file:boot-{}.log", self.boots)])
            .args(["-device", "virtio-net-pci,netdev=ssh,romfile=", "-netdev"])
            .arg(format!(
                "user,id=ssh,restrict=on,hostfwd=tcp:127.0.0.1:{}-:22",
                self.port
            ));
        for disk in ["disk.img", "guest.img"] {
            if self.folder.join(disk).exists() {
                qemu.args([
                    "-drive",
                    &format!("file={disk},format=raw,if=virtio,cache=unsafe"),
                ]);
            }
        }
        if self.firmware == Firmware::Uefi {
            qemu.args(["-bios", "/usr/share/ovmf/OVMF.fd"]);
        }
        self.qemu = Some(
            qemu.current_dir(&self.folder)
                .stdin(Stdio::null())
                .spawn()
                .unwrap(),
        );
        self.boot_began = Instant::now();
    }

    pub fn cut_power(&mut self) {
        if let Some(mut qemu) = self.qemu.take() {
            let _ = qemu.kill();
            let _ = qemu.wait();
            let seconds = self.boot_began.elapsed().as_secs();
            eprintln!(
                "{}: boot {} lasted {seconds} s",
                self.folder.display(),
                self.boots
            );
        }
    }

    /// Lets a moment pass, and starts the next boot if the last has ended.
    pub fn tick(&mut self) {
        if self
            .qemu
            .as_mut()
            .is_none_or(|qemu| qemu.try_wait().unwrap().is_some())
        {
            self.cut_power();
            self.power_on();
        }
        let in_time = self.boot_began.elapsed() < BOOT_LIMIT;
        assert!(in_time, "it is stranded:\n{}", self.console(self.boots));
        thread::sleep(Duration::from_millis(300));
    }

    pub fn console(&self, boot: u32) -> String {
        let bytes = fs::read(self.folder.join(format!("boot-{boot}.log")));
        String::from_utf8_lossy(&bytes.unwrap_or_default()).into_owned()
    }

    pub fn consoles(&self) -> String {
        (1..=self.boots).map(|boot| self.console(boot)).collect()
    }

    /// Waits until the console of a boot that has not begun yet shows that.
    pub fn wait_for(&mut self, text: &str) {
        let last = self.boots;
        while self.boots == last || !self.console(self.boots).contains(text) {
            self.tick();
        }
    }

    /// The first boot.
    pub fn start(&mut self) {
        while !self.console(1).contains(IDLE) {
            self.tick();
        }
        self.state_before = String::from_utf8(self.ssh(STATE).stdout).unwrap();
        assert_has(&self.state_before, &["root=", "grub.cfg"]);
    }

    /// Waits through the reboots, until the host is idle and in no boot of xptibench's.
    pub fn wait_until_back(&mut self) {
        let back =
            "! grep -q xptibench /proc/cmdline && ! ls /etc/systemd/system | grep -q xptibench";
        loop {
            self.wait_for(IDLE);
            if self.ssh(back).status.success() {
                return;
            }
        }
    }

    pub fn ssh(&self, script: &str) -> Output {
        Command::new("timeout")
            .arg(BOOT_LIMIT.as_secs().to_string())
            .args(["ssh", "-F", "none", "-p", &self.port.to_string(), "-i"])
            .arg(DISK.join("key"))
            .args(SSH_OPTIONS.split(' '))
            .args(["root@127.0.0.1", &format!("exec 2>&1; set -e; {script}")])
            .stdin(Stdio::null())
            .output()
            .unwrap()
    }

    /// What a script prints, which must end with one of those statuses.
    #[track_caller]
    pub fn exits(&self, statuses: &[i32], script: &str) -> String {
        let output = self.ssh(script);
        let text = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
        eprintln!("$ {script}\n{text}");
        assert!(
            statuses.contains(&output.status.code().unwrap()),
            "{}",
            output.status
        );
        text
    }

    #[track_caller]
    pub fn ok(&self, script: &str) -> String {
        self.exits(&[0], script)
    }

    /// For a script that ends in a reboot, which may cut the connection.
    #[track_caller]
    pub fn reboots(&self, script: &str) -> String {
        let text = self.exits(&[0, 255], script);
        assert_has(&text, &["Rebooting into"]);
        text
    }

    pub fn status(&self, folder: &str) -> Value {
        serde_json::from_str(&self.ok(&format!("xptibench status {folder} --format json"))).unwrap()
    }

    /// The same command lines, boot files, custom.cfg and units; no guest and no tracing.
    #[track_caller]
    pub fn assert_as_it_was(&self) {
        let now = self.ssh(STATE).stdout;
        assert_eq!(String::from_utf8_lossy(&now), self.state_before);
        self.assert_nothing_is_left();
    }

    #[track_caller]
    pub fn assert_nothing_is_left(&self) {
        let left = self.ok("[ ! -e /proc/xen/capabilities ] || xl list; cat /proc/[0-9]*/comm | grep ^x || true; \
             find /boot /etc/systemd/system -name 'xptibench*'; grub-editenv - list; grep -hs xptibench /boot/grub/*.cfg || true");
        assert!(
            !left.contains("xptibench") && !left.contains("xentrace"),
            "{left}"
        );
    }
}

pub const SSH_OPTIONS: &str = "-oBatchMode=yes -oIdentitiesOnly=yes -oIdentityAgent=none -oLogLevel=error \
    -oStrictHostKeyChecking=no -oUserKnownHostsFile=/dev/null -oKexAlgorithms=curve25519-sha256 -oServerAliveInterval=60";

impl Drop for Machine {
    fn drop(&mut self) {
        self.cut_power();
        // A failed test's disks are worth a look.
        for disk in ["disk.img", "guest.img"]
            .iter()
            .filter(|_| !thread::panicking())
        {
            let _ = fs::remove_file(self.folder.join(disk));
        }
    }
}

/// The state of each of a variant's boots, from `status --format json`.
pub fn states<'a>(status: &'a Value, variant: &str) -> Vec<&'a str> {
    let boots = status["boots"].as_array().unwrap().iter();
    let boots = boots.filter(|boot| boot["variant"] == variant);
    boots.map(|boot| boot["state"].as_str().unwrap()).collect()
}
