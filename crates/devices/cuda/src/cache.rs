//! Linked images on disk, because linking one takes the driver seconds.
//!
//! A file is written under another name and renamed, so readers see all of it or none, and it carries a checksum,
//! because the driver trusts what it loads. Any trouble here only means linking again.

use std::fs::{self, DirBuilder};
use std::hash::Hash;
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};

use xxhash_rust::xxh3::Xxh3;

/// When the folder has more, the files that were used longest ago go.
const MOST_BYTES: u64 = 256 << 20;
const CHECKSUM_BYTES: usize = 16;

pub struct Slot(PathBuf);

fn digest(value: impl Hash) -> u128 {
    let mut hasher = Xxh3::new();
    value.hash(&mut hasher);
    hasher.digest128()
}

/// `FERRY_IMAGE_CACHE`, which may be `off`, or a folder in the user's cache.
fn folder() -> Option<PathBuf> {
    let absolute = |name| std::env::var_os(name).map(PathBuf::from).filter(|path| path.is_absolute());
    match sys::env::setting("FERRY_IMAGE_CACHE", |text| Some(text.to_owned())) {
        Some(text) if sys::env::parse_bool(&text) == Some(false) || text.eq_ignore_ascii_case("off") => None,
        Some(text) if sys::env::parse_bool(&text).is_none() => Some(text.into()),
        _ => Some(absolute("XDG_CACHE_HOME").or_else(|| Some(absolute("HOME")?.join(".cache")))?.join("ferry/images")),
    }
}

impl Slot {
    /// `None` without a folder that only this user can write to: what is in it runs on the user's GPU.
    pub fn find(key: impl Hash) -> Option<Self> {
        Self::in_folder(&folder()?, key)
    }

    fn in_folder(folder: &Path, key: impl Hash) -> Option<Self> {
        DirBuilder::new().recursive(true).mode(0o700).create(folder).ok()?;
        let metadata = folder.metadata().ok()?;
        // SAFETY: `geteuid` has no preconditions.
        let is_private = metadata.uid() == unsafe { libc::geteuid() } && metadata.mode() & 0o022 == 0;
        is_private.then(|| Self(folder.join(format!("{:032x}.image", digest(key)))))
    }

    pub fn read(&self) -> Option<Vec<u8>> {
        let mut bytes = fs::read(&self.0).ok()?;
        let checksum = bytes.split_off(bytes.len().checked_sub(CHECKSUM_BYTES)?);
        (checksum == digest(&bytes[..]).to_le_bytes()).then_some(bytes)
    }

    pub fn write(&self, image: &[u8]) {
        let unique = digest((std::process::id(), std::time::SystemTime::now(), std::thread::current().id()));
        let draft = self.0.with_extension(format!("{unique:x}.draft"));
        if fs::write(&draft, [image, &digest(image).to_le_bytes()].concat())
            .and_then(|()| fs::rename(&draft, &self.0))
            .is_err()
        {
            let _ = fs::remove_file(draft);
        }
        self.0.parent().into_iter().for_each(prune);
    }
}

fn prune(folder: &Path) {
    let paths = fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path());
    let ours = paths.filter(|path| path.extension().is_some_and(|it| it == "image" || it == "draft"));
    let mut files: Vec<_> =
        ours.filter_map(|path| path.metadata().ok().map(|it| (it.atime().max(it.mtime()), it.len(), path))).collect();
    files.sort_unstable();
    let mut total: u64 = files.iter().map(|(_, len, _)| len).sum();
    for (_, len, path) in files {
        if total > MOST_BYTES && fs::remove_file(path).is_ok() {
            total -= len;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::os::unix::fs::PermissionsExt;

    #[test]
    fn a_damaged_file_is_a_miss() {
        let scratch = tempfile::tempdir().unwrap();
        let folder = &scratch.path().join("images");
        let slot = Slot::in_folder(folder, "key").unwrap();
        slot.write(b"linked image");
        assert_eq!(slot.read().unwrap(), b"linked image");
        assert_eq!(Slot::in_folder(folder, "other key").unwrap().read(), None);
        let whole = fs::read(&slot.0).unwrap();
        for damaged in [&whole[1..], &whole[..whole.len() - 1], &[]] {
            fs::write(&slot.0, damaged).unwrap();
            assert_eq!(slot.read(), None);
        }
    }

    #[test]
    fn readers_see_whole_files_while_others_write() {
        let scratch = tempfile::tempdir().unwrap();
        let folder = &scratch.path().join("images");
        let slot = &Slot::in_folder(folder, "key").unwrap();
        slot.write(&[0; 50_000]);
        std::thread::scope(|scope| {
            (1..4).for_each(|byte| _ = scope.spawn(move || (0..30).for_each(|_| slot.write(&[byte; 50_000]))));
            (0..100).for_each(|_| assert_eq!(slot.read().map(|image| image.len()), Some(50_000)));
        });
    }

    #[test]
    fn a_folder_that_others_can_write_to_is_not_used() {
        let scratch = tempfile::tempdir().unwrap();
        let folder = &scratch.path().join("images");
        fs::create_dir(folder).unwrap();
        fs::set_permissions(folder, fs::Permissions::from_mode(0o777)).unwrap();
        assert!(Slot::in_folder(folder, "key").is_none());
    }
}
