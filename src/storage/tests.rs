use super::*;

fn with_folder(test: impl FnOnce(&Storage)) {
    let root = std::env::temp_dir().join(format!("lakefront-test-{}", uuid::Uuid::new_v4()));
    test(&Storage::open(root.join("new/root").to_str().unwrap(), &Access::default()).unwrap());
    std::fs::remove_dir_all(root).unwrap();
}

#[test]
fn a_folder_holds_what_was_put() {
    with_folder(|storage| {
        assert!(storage.get("a/b").unwrap().is_none());
        assert_eq!(storage.list("").unwrap(), []);
        assert!(storage.put("a/b", b"first".to_vec(), &Condition::Absent).unwrap());
        assert!(!storage.put("a/b", b"other".to_vec(), &Condition::Absent).unwrap());
        assert!(storage.put("ab/c", b"first".to_vec(), &Condition::Always).unwrap());
        assert_eq!(storage.get_range("ab/c", 3..9).unwrap().unwrap(), b"st");
        let keys = |folder| storage.list(folder).unwrap().into_iter().map(|entry| entry.key).collect::<Vec<_>>();
        assert_eq!(keys(""), ["a/b", "ab/c"]);
        assert_eq!(keys("a/"), ["a/b"]);
        storage.delete(&["a/b", "never"]).unwrap();
        let sizes = storage.heads(&["a/b", "ab/c", "ab"]).unwrap().into_iter().map(|entry| Some(entry?.size));
        assert_eq!(sizes.collect::<Vec<_>>(), [None, Some(5), None]);
    });
}

#[test]
fn one_of_racing_conditional_writes_wins() {
    with_folder(|storage| {
        storage.put("ref", b"old".to_vec(), &Condition::Always).unwrap();
        let condition = &Condition::still(storage.get("ref").unwrap().as_ref());
        let winners: Vec<u8> = std::thread::scope(|scope| {
            let race =
                |racer| scope.spawn(move || storage.put("ref", vec![racer], condition).unwrap().then_some(racer));
            let racers: Vec<_> = (0..8).map(race).collect();
            racers.into_iter().filter_map(|racer| racer.join().unwrap()).collect()
        });
        assert_eq!(winners, storage.get("ref").unwrap().unwrap().bytes);
    });
}

#[test]
fn keys_stay_below_the_root() {
    for key in ["", "/etc", "../a", "a/../../b", "a//b", "a\\..\\b", "a/.", "a\nb"] {
        assert!(check_key(key).is_err(), "{key}");
    }
    assert!(check_key("main/t/day=1%202/a..b.parquet").is_ok());
}

#[test]
fn unsafe_locations_are_refused_without_quoting_secrets() {
    for location in ["http://example.invalid/r", "https://u:hunter2@localhost/", "s3://b/p?key=hunter2", "ftp://x", ""]
    {
        let message = Storage::open(location, &Access::default()).err().unwrap().message;
        assert!(!message.contains("hunter2"), "{message}");
    }
}

#[test]
fn the_common_folder_ends_at_a_separator() {
    assert_eq!(remote::common_folder(&["d/main/t/1", "d/main/t2/1"]), "d/main");
    assert_eq!(remote::common_folder(&["a/1", "b/1"]), "");
}
