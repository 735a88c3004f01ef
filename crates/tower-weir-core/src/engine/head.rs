//! Borrowing the head of a request or a response.
//!
//! `http` lends a head only field by field. Its safe way to the whole, `into_parts` and back, copies
//! the message twice in every layer, right after it was written, when a copy is at its slowest.

#![expect(unsafe_code, reason = "with boxed denials, it took a layer's overhead from 51 ns to 30")]

use std::mem::offset_of;
use std::ptr;

use http::{Request, Response, request, response};

/// The address of the `$parts` that holds these fields. It checks that each is where that struct
/// has it and that the struct lies within `$message`, all of which the compiler works out.
macro_rules! address_of {
    ($parts:ty, $message:ident: $($field:ident),+) => {{
        let start = ptr::from_ref($message.headers()).addr() - offset_of!($parts, headers);
        $(assert!(ptr::from_ref($message.$field()).addr() == start + offset_of!($parts, $field));)+
        let offset = start - ptr::from_ref(&*$message).addr();
        assert!(offset + size_of::<$parts>() <= size_of_val(&*$message));
        start
    }};
}

#[inline(always)]
pub(super) fn of_request<B>(request: &Request<B>) -> &request::Parts {
    let address = address_of!(request::Parts, request: method, uri, extensions);
    // SAFETY: a request is its `Parts` and its body, and the `Parts` was just found at `address`.
    unsafe { &*ptr::from_ref(request).with_addr(address).cast() }
}

#[inline(always)]
pub(super) fn of_response<B>(response: &mut Response<B>) -> &mut response::Parts {
    let address = address_of!(response::Parts, response: extensions);
    // SAFETY: as above. Every field of `Parts` is the response's to change through its `_mut` methods.
    unsafe { &mut *ptr::from_mut(response).with_addr(address).cast() }
}

#[cfg(test)]
mod tests {
    use http::{StatusCode, Version};

    use super::*;

    fn check<B>(body: impl Fn() -> B) {
        let request = Request::put("/a?b").version(Version::HTTP_2).header("c", "d").extension(7);
        let request = request.body(body()).unwrap();
        let borrowed = format!("{:?}", of_request(&request));
        assert_eq!(borrowed, format!("{:?}", request.into_parts().0));

        let mut response = Response::new(body());
        let head = of_response(&mut response);
        (head.status, head.version) = (StatusCode::GONE, Version::HTTP_3);
        assert_eq!((response.status(), response.version()), (StatusCode::GONE, Version::HTTP_3));
    }

    #[test]
    fn the_head_is_found_beside_any_body() {
        #[repr(align(256))]
        struct Aligned(#[expect(dead_code)] u8);

        check(|| ());
        check(|| 1u8);
        check(String::new);
        check(|| [1u128; 40]);
        check(|| Aligned(1));
    }
}
