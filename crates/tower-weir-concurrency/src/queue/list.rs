//! Doubly linked lists of small integers, for removal from any position in constant time.

/// The ends of one list.
#[derive(Debug, Default, Clone, Copy)]
pub(super) struct List {
    pub(super) first: Option<u32>,
    pub(super) last: Option<u32>,
}

#[derive(Debug, Default, Clone, Copy)]
struct Link {
    previous: Option<u32>,
    next: Option<u32>,
}

/// The links of any number of lists. An item is in at most one of them.
#[derive(Debug, Default)]
pub(super) struct Links(Vec<Link>);

impl Links {
    pub(super) fn push(&mut self, list: &mut List, item: u32) {
        self.insert(list, item, Link { previous: list.last, next: None });
    }

    pub(super) fn push_front(&mut self, list: &mut List, item: u32) {
        self.insert(list, item, Link { previous: None, next: list.first });
    }

    fn insert(&mut self, list: &mut List, item: u32, link: Link) {
        if self.0.len() <= item as usize {
            self.0.resize(item as usize + 1, Link::default());
        }
        self.0[item as usize] = link;
        self.join(list, link.previous, Some(item));
        self.join(list, Some(item), link.next);
    }

    pub(super) fn remove(&mut self, list: &mut List, item: u32) {
        let Link { previous, next } = self.0[item as usize];
        self.join(list, previous, next);
    }

    fn join(&mut self, list: &mut List, previous: Option<u32>, next: Option<u32>) {
        match previous {
            Some(previous) => self.0[previous as usize].next = next,
            None => list.first = next,
        }
        match next {
            Some(next) => self.0[next as usize].previous = previous,
            None => list.last = previous,
        }
    }
}
