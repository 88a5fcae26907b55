//! A domain's configuration as libxl has parsed it, from the JSON that `xl` prints.

use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::Path;

use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::Value;

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub struct DomainConfig {
    #[serde(rename = "c_info")]
    pub identity: Identity,
    pub disks: Vec<VirtualDisk>,
    #[serde(rename = "b_info")]
    build: Value,
    pcidevs: Vec<IgnoredAny>,
    usbdevs: Vec<IgnoredAny>,
    p9s: Vec<IgnoredAny>,
    vtpms: Vec<IgnoredAny>,
    virtios: Vec<IgnoredAny>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub struct Identity {
    pub name: String,
    uuid: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct VirtualDisk {
    #[serde(rename = "pdev_path")]
    pub target: String,
    pub vdev: String,
    pub format: String,
    /// `phy` or `qdisk`, if the file chose one.
    pub backend: Option<String>,
    backend_domname: Option<String>,
    script: Option<String>,
    readwrite: u8,
    is_cdrom: u8,
    direct_io_safe: bool,
}

impl DomainConfig {
    /// Names what this guest shares with a running domain, if the two must not run together.
    pub fn clash_with(&self, running: &Self) -> Option<String> {
        let (ours, theirs) = (&self.identity, &running.identity);
        if ours.name == theirs.name {
            return Some("name".into());
        }
        if ours.uuid.is_some() && ours.uuid == theirs.uuid {
            return Some("UUID".into());
        }
        let is_shared = |disk: &&VirtualDisk| {
            let mut others = running.disks.iter();
            others.any(|other| (disk.is_writable() || other.is_writable()) && disk.is_same(other))
        };
        let shared = self.disks.iter().find(is_shared)?;
        Some(format!("disk {}", shared.target))
    }

    /// Names the first device that the guest can write to and that no overlay can cover.
    ///
    /// Then none of its disks may have an overlay, since a file system can span several devices.
    pub fn uncovered_storage(&self) -> Option<String> {
        let devices = [
            (&self.pcidevs, "a PCI device"),
            (&self.usbdevs, "a USB device"),
            (&self.p9s, "a 9p share"),
            (&self.vtpms, "a vTPM"),
            (&self.virtios, "a virtio device"),
        ];
        let device = devices.into_iter().find(|(all, _)| !all.is_empty());
        let disk = (self.disks.iter()).find(|disk| disk.is_writable() && !disk.is_local());
        (disk.map(|disk| {
            format!(
                "the disk {}, which is no file or device of dom0",
                disk.target
            )
        }))
        .or(device.map(|(_, name)| name.to_owned()))
        .or(self
            .device_model_has_storage()
            .then(|| "devices that its device model attaches".into()))
    }

    /// Whether QEMU is given extra arguments, which may name a drive, or a USB device of the host's.
    fn device_model_has_storage(&self) -> bool {
        let has_arguments = |key| self.build[key].as_array().is_some_and(|it| !it.is_empty());
        let hvm = &self.build["type.hvm"];
        let usb_devices = format!("{} {}", hvm["usbdevice"], hvm["usbdevice_list"]);
        ["extra", "extra_pv", "extra_hvm"]
            .into_iter()
            .any(has_arguments)
            || ["host:", "disk:"].iter().any(|it| usb_devices.contains(it))
    }
}

impl VirtualDisk {
    pub fn is_writable(&self) -> bool {
        self.readwrite != 0
    }

    /// Whether dom0 serves it from a file or a block device, through the default hotplug script.
    pub fn is_local(&self) -> bool {
        matches!(self.script.as_deref(), None | Some("block"))
            && matches!(self.backend_domname.as_deref(), None | Some("0" | "Domain-0"))
            // QEMU also takes targets such as `rbd:pool/image`.
            && (self.target.starts_with('/') || !self.target.contains(':'))
    }

    /// One disk can have several paths: through links, or as /dev/VG/LV and /dev/mapper/VG-LV.
    fn is_same(&self, other: &Self) -> bool {
        let identity = |disk: &Self| {
            let file = std::fs::metadata(&disk.target).ok()?;
            Some(match file.file_type().is_block_device() {
                true => (file.rdev(), 0),
                false => (file.dev(), file.ino()),
            })
        };
        self.target == other.target || identity(self).is_some_and(|it| Some(it) == identity(other))
    }

    /// Returns this disk as it would be if it were served from another file or device.
    pub fn served_from(&self, target: &Path, format: &str) -> Self {
        Self {
            target: target.display().to_string(),
            format: format.into(),
            // blktap cannot serve a qcow2 overlay.
            backend: self.backend.clone().filter(|it| it != "tap"),
            ..self.clone()
        }
    }

    /// Formats the disk as an item of xl.cfg's `disk`.
    pub fn specification(&self) -> String {
        let access = if self.is_writable() { "rw" } else { "ro" };
        let mut text = format!("vdev={},access={access},", self.vdev);
        for (key, value) in [
            (
                "format",
                Some(&self.format).filter(|it| !matches!(it.as_str(), "" | "empty")),
            ),
            ("backendtype", self.backend.as_ref()),
            ("backend", self.backend_domname.as_ref()),
            ("script", self.script.as_ref()),
        ] {
            text.extend(value.map(|value| format!("{key}={value},")));
        }
        text.extend((self.is_cdrom != 0).then_some("cdrom,"));
        text.extend(self.direct_io_safe.then_some("direct-io-safe,"));
        // `target` takes the rest of the string, commas included.
        text + "target=" + &self.target
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn guest(name: &str, disk: Value) -> DomainConfig {
        serde_json::from_value(json!({ "c_info": { "name": name }, "disks": [disk] })).unwrap()
    }

    fn disk(target: &Path, readwrite: u8) -> Value {
        json!({ "pdev_path": target, "vdev": "xvda", "format": "qcow2", "readwrite": readwrite })
    }

    #[test]
    fn a_guest_clashes_by_name_and_by_any_path_to_a_disk_that_either_writes() {
        let folder = tempfile::tempdir().unwrap();
        let [file, link, other] = ["file", "link", "other"].map(|it| folder.path().join(it));
        std::fs::write(&file, "").unwrap();
        std::fs::write(&other, "").unwrap();
        std::os::unix::fs::symlink(&file, &link).unwrap();
        let clash = |name, ours, theirs| guest("web", ours).clash_with(&guest(name, theirs));
        assert_eq!(
            clash("web", disk(&file, 1), disk(&other, 1)).unwrap(),
            "name"
        );
        assert!(
            clash("db", disk(&file, 0), disk(&link, 1))
                .unwrap()
                .starts_with("disk /")
        );
        assert_eq!(clash("db", disk(&file, 0), disk(&link, 0)), None);
        assert_eq!(clash("db", disk(&file, 1), disk(&other, 1)), None);
    }

    #[test]
    fn no_overlay_covers_what_the_device_model_attaches() {
        let is_covered = |build: Value| {
            let config: DomainConfig = serde_json::from_value(json!({ "b_info": build })).unwrap();
            config.uncovered_storage().is_none()
        };
        assert!(is_covered(json!({ "type.hvm": { "usbdevice": "tablet" } })));
        assert!(!is_covered(
            json!({ "type.hvm": { "usbdevice_list": ["host:3.1"] } })
        ));
        assert!(!is_covered(
            json!({ "extra": ["-drive", "file=/data.img"] })
        ));
    }

    #[test]
    fn only_a_disk_in_dom0_can_have_an_overlay() {
        let mut remote = disk(Path::new("iqn=a,portal=b"), 1);
        remote["script"] = json!("block-iscsi");
        let remote = guest("web", remote);
        assert!(remote.uncovered_storage().unwrap().contains("iqn=a"));
        assert_eq!(
            remote.disks[0].specification(),
            "vdev=xvda,access=rw,format=qcow2,script=block-iscsi,target=iqn=a,portal=b"
        );
        assert_eq!(
            guest("web", disk(Path::new("/web"), 1)).uncovered_storage(),
            None
        );
    }
}
