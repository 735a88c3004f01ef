use Priority::{Critical, Low, Normal};

use super::*;

fn queue_of(waiters: &[(Priority, &str)]) -> Queue {
    let mut queue = Queue::default();
    for (waiter, (priority, tenant)) in (0..).zip(waiters) {
        queue.push(waiter, *priority, KeyId::of(tenant), Order::OldestFirst);
    }
    queue
}

fn drain(mut queue: Queue, order: Order) -> Vec<u32> {
    std::iter::from_fn(|| queue.next(order).inspect(|&waiter| queue.serve(waiter))).collect()
}

#[test]
fn priority_outranks_turns_and_turns_outrank_age() {
    let waiters =
        [(Low, "a"), (Normal, "a"), (Normal, "a"), (Normal, "a"), (Normal, "b"), (Critical, "a")];
    assert_eq!(drain(queue_of(&waiters), Order::OldestFirst), [5, 1, 4, 2, 3, 0]);
    assert_eq!(drain(queue_of(&waiters), Order::NewestFirst), [5, 3, 4, 2, 1, 0]);
}

#[test]
fn room_is_made_at_the_cost_of_the_lowest_priority_then_the_longest_queue() {
    let mut queue = queue_of(&[(Normal, "b"), (Normal, "a"), (Normal, "a"), (Low, "c")]);
    assert_eq!(queue.less_important(Normal, KeyId::of("a")), Some(3));
    assert_eq!(queue.less_important(Low, KeyId::of("d")), None);
    queue.remove(3);
    assert_eq!(queue.less_important(Critical, KeyId::of("a")), Some(1));
    assert_eq!(queue.less_important(Normal, KeyId::of("d")), Some(1));
    assert_eq!(queue.less_important(Normal, KeyId::of("b")), None);
    assert_eq!(queue.less_important(Normal, KeyId::of("a")), None);
    assert_eq!(queue.less_important(Low, KeyId::of("d")), None);
}

#[test]
fn any_mix_of_operations_agrees_with_a_plain_list() {
    let mut random = fastrand::Rng::with_seed(1);
    let (mut queue, mut ids) = (Queue::default(), Slab::new());
    let mut by_age: Vec<(u32, Priority, u8)> = Vec::new();
    for _ in 0..20_000 {
        let gone = match random.u8(..4) {
            0 | 1 => {
                let (priority, tenant) = (Priority::ALL[random.usize(..4)], random.u8(..5));
                let waiter = ids.insert(()) as u32;
                let order = if random.bool() { Order::OldestFirst } else { Order::NewestFirst };
                queue.push(waiter, priority, KeyId::of(&tenant), order);
                by_age.push((waiter, priority, tenant));
                None
            }
            2 => random.choice(&by_age).map(|entry| entry.0).inspect(|&id| queue.remove(id)),
            _ => queue.next(Order::OldestFirst).inspect(|&id| {
                let &(_, priority, tenant) = by_age.iter().find(|entry| entry.0 == id).unwrap();
                assert!(by_age.iter().all(|entry| entry.1 <= priority));
                let oldest = by_age.iter().find(|entry| (entry.1, entry.2) == (priority, tenant));
                assert_eq!(oldest.unwrap().0, id);
                queue.serve(id);
            }),
        };
        if let Some(gone) = gone {
            by_age.retain(|entry| entry.0 != gone);
            ids.remove(gone as usize);
        }
        assert_eq!(queue.len(), by_age.len());
        for priority in Priority::ALL {
            let oldest = by_age.iter().find(|entry| entry.1 == priority);
            assert_eq!(queue.oldest(priority), oldest.map(|entry| entry.0));
        }
    }
}

#[test]
fn small_tenants_that_keep_coming_back_do_not_starve_a_busy_one() {
    let mut queue = Queue::default();
    let push = |queue: &mut Queue, waiter: u32| {
        queue.push(waiter, Priority::Normal, KeyId::of(&waiter.min(2)), Order::NewestFirst);
    };
    (0..200).rev().for_each(|waiter| push(&mut queue, waiter));
    let mut busy = 0;
    for _ in 0..100 {
        let served = queue.next(Order::NewestFirst).unwrap();
        queue.serve(served);
        if served < 2 { push(&mut queue, served) } else { busy += 1 }
    }
    assert!((20..=34).contains(&busy), "{busy}");
}
