//! loom models of the biased lock, over its own source file.

#[path = "../../src/biased.rs"]
mod biased;
mod sync;

#[test]
fn a_biased_lock_lets_one_thread_in_while_its_owner_loses_it() {
    let mut builder = loom::model::Builder::new();
    builder.preemption_bound = Some(3);
    builder.check(|| {
        let counter = loom::sync::Arc::new(biased::BiasedLock::new(loom::cell::Cell::new(0)));
        let add = |count: &loom::cell::Cell<u32>| count.set(count.get() + 1);
        add(&counter.lock());
        let [waiting, trying] = [counter.clone(), counter.clone()];
        let waiting = loom::thread::spawn(move || add(&waiting.lock()));
        let trying = loom::thread::spawn(move || trying.try_lock().map(|count| add(&count)).is_some());
        add(&counter.lock());
        waiting.join().unwrap();
        let tried = trying.join().unwrap();
        assert_eq!(counter.lock().get(), 3 + u32::from(tried));
    });
}

#[test]
fn the_owner_of_a_biased_lock_cannot_take_it_twice() {
    loom::model(|| {
        let lock = biased::BiasedLock::new(());
        for _ in 0..3 {
            let _held = lock.lock();
            assert!(lock.try_lock().is_none());
        }
    });
}

#[test]
fn a_former_owner_cannot_disturb_the_next() {
    let mut builder = loom::model::Builder::new();
    builder.preemption_bound = Some(3);
    builder.check(|| {
        let counter = loom::sync::Arc::new(biased::BiasedLock::new(loom::cell::Cell::new(0)));
        let add = |count: &loom::cell::Cell<u32>| count.set(count.get() + 1);
        add(&counter.lock());
        let next = counter.clone();
        let next = loom::thread::spawn(move || (0..=sync::STREAK_TO_OWN).for_each(|_| add(&next.lock())));
        add(&counter.lock());
        next.join().unwrap();
        assert_eq!(counter.lock().get(), 3 + sync::STREAK_TO_OWN);
    });
}
