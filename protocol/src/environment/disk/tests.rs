use std::io::ErrorKind;

use super::*;

fn write(disk: &dyn Disk, path: &str, contents: &'static str) -> Arc<dyn File> {
    let file = disk.create(path.as_ref()).unwrap();
    file.write_at(0, &[contents.into()]).unwrap();
    file
}

fn read(disk: &dyn Disk, path: &str) -> Option<Bytes> {
    disk.read(path.as_ref()).unwrap()
}

#[test]
fn memory_file_holds_what_a_real_one_does_after_any_writes() {
    let root = tempfile::tempdir().unwrap();
    let real = SystemDisk.create(&root.path().join("file")).unwrap();
    let memory = MemoryDisk::new().create("file".as_ref()).unwrap();
    let mut random = fastrand::Rng::with_seed(1);
    for step in 0..400 {
        let size = real.size().unwrap();
        let position = if random.bool() { size } else { random.u64(0..size + 100) };
        let pieces = [random.usize(1..100), random.usize(0..20_000)]
            .map(|length| Bytes::from(vec![random.u8(..); length]));
        for file in [&real, &memory] {
            match step % 7 {
                0 => file.truncate(position).unwrap(),
                _ => file.write_at(position, &pieces).unwrap(),
            }
        }
        let size = real.size().unwrap();
        assert_eq!(memory.size().unwrap(), size);
        let start = random.u64(0..=size);
        let length = random.usize(0..=(size - start) as usize);
        assert_eq!(memory.read_at(start, length).unwrap(), real.read_at(start, length).unwrap());
        assert_eq!(memory.read_at(size, 1).unwrap_err().kind(), ErrorKind::UnexpectedEof);
    }
}

#[test]
fn both_disks_name_list_and_lock_alike() {
    let root = tempfile::tempdir().unwrap();
    for disk in [&SystemDisk as &dyn Disk, &MemoryDisk::new()] {
        let path = |name: &str| root.path().join(name);
        disk.create_directory(&path("a/b")).unwrap();
        disk.replace(&path("a/b/file"), "old".into()).unwrap();
        disk.replace(&path("a/b/file"), "new".into()).unwrap();
        disk.rename(&path("a/b"), &path("a/c")).unwrap();
        assert_eq!(disk.list(&path("a/c")).unwrap(), ["file"]);
        assert_eq!(disk.read(&path("a/c/file")).unwrap().unwrap(), "new");
        disk.remove(&path("a")).unwrap();
        assert_eq!(disk.read(&path("a/c/file")).unwrap(), None);

        let lock = disk.lock(&path("lock")).unwrap();
        assert_eq!(disk.lock(&path("lock")).unwrap_err().kind(), ErrorKind::WouldBlock);
        drop(lock);
        disk.lock(&path("lock")).unwrap();
    }
}

#[test]
fn power_loss_keeps_only_synced_bytes_under_synced_names() {
    let disk = MemoryDisk::new();
    let [appended, overwritten] = ["appended", "overwritten"].map(|name| write(&disk, name, "old"));
    write(&disk, "unsynced", "lost");
    disk.sync_directory("".as_ref()).unwrap();
    write(&disk, "unnamed", "lost").sync().unwrap();
    for (file, position) in [(appended, 3), (overwritten, 1)] {
        file.sync().unwrap();
        file.write_at(position, &["new".into()]).unwrap();
    }

    let disk = disk.lose_power(None);
    assert_eq!(read(&disk, "appended").unwrap(), "old");
    assert_eq!(read(&disk, "overwritten").unwrap(), "old");
    assert_eq!(read(&disk, "unsynced").unwrap(), "");
    assert_eq!(read(&disk, "unnamed"), None);
}

#[test]
fn torn_tail_follows_its_seed_and_spares_synced_bytes() {
    let torn = |seed| {
        let disk = MemoryDisk::new();
        disk.replace("file".as_ref(), "synced".into()).unwrap();
        disk.open("file".as_ref()).unwrap().write_at(6, &["unsynced".into()]).unwrap();
        read(&disk.lose_power(Some(seed)), "file").unwrap()
    };
    let outcomes: Vec<_> = (0..50).map(torn).collect();
    assert_eq!(outcomes, (0..50).map(torn).collect::<Vec<_>>());
    assert!(outcomes.iter().all(|contents| contents.starts_with(b"synced")));
    assert!(outcomes.iter().any(|contents| (7..14).contains(&contents.len())));
    assert!(outcomes.iter().any(|contents| contents.contains(&0)));
}

#[test]
fn crash_keeps_unsynced_bytes_frees_locks_and_cuts_off_old_handles() {
    let old = MemoryDisk::new();
    let file = write(&old, "file", "kept");
    let _lock = old.lock("lock".as_ref()).unwrap();

    let new = old.crash();
    assert!(file.write_at(0, &["late".into()]).is_err());
    assert!(old.remove("file".as_ref()).is_err());
    assert_eq!(read(&new, "file").unwrap(), "kept");
    new.lock("lock".as_ref()).unwrap();
}

#[test]
fn replaced_file_is_old_or_new_wherever_power_fails() {
    for (changes, seed) in (0..6).flat_map(|changes| (0..20).map(move |seed| (changes, seed))) {
        let disk = MemoryDisk::new();
        disk.replace("file".as_ref(), "old".into()).unwrap();
        disk.fail_after(changes);
        let replaced = disk.replace("file".as_ref(), "new".into()).is_ok();
        let contents = read(&disk.lose_power(Some(seed)), "file").unwrap();
        assert!(contents == "new" || (contents == "old" && !replaced), "{contents:?}");
    }
}
