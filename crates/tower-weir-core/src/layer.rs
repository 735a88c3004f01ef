//! The `Layer` around a guard.

use std::fmt;
use std::marker::PhantomData;

use tower_layer::Layer;

use crate::{AsErrors, ClassifyLayer, Guarded, Handle, Outcome};

/// Declares a layer type around a guard, with what every layer has. Make one as `Self(handle)`.
#[macro_export]
macro_rules! guard_layer {
    ($(#[$attribute:meta])* pub struct $layer:ident($guard:ty);) => {
        $(#[$attribute])*
        #[derive(Clone, Debug)]
        pub struct $layer(pub(crate) $crate::Handle<$guard>);

        impl $layer {
            /// A handle that reads this layer's statistics and changes its settings as it runs.
            pub fn handle(&self) -> $crate::Handle<$guard> {
                self.0.clone()
            }

            /// This layer for any `Service`, failing with `Error::Refused` instead of answering.
            ///
            /// It cannot look inside requests or responses: keys and predicates see an empty
            /// request, and only errors are failures. For HTTP, use
            /// [`http_errors`](Self::http_errors).
            pub fn errors(self) -> $crate::ErrorsLayer<$guard> {
                self.0.into()
            }

            /// This layer, failing with `Error::Refused` instead of answering. It reads HTTP
            /// requests and responses as usual.
            pub fn http_errors(self) -> $crate::ErrorsLayer<$guard, $crate::AsHttpErrors> {
                self.0.into()
            }
        }

        impl<S> $crate::reexports::Layer<S> for $layer {
            type Service = $crate::Guarded<$guard, S>;

            fn layer(&self, inner: S) -> Self::Service {
                $crate::Guarded::new(self.0.clone(), inner)
            }
        }

        impl From<&$layer> for $crate::AnyHandle {
            fn from(layer: &$layer) -> Self {
                layer.handle().into()
            }
        }
    };
}

/// A layer whose refusals are errors. Every layer's `errors` and `http_errors` make one.
pub struct ErrorsLayer<G, M = AsErrors> {
    handle: Handle<G>,
    mode: PhantomData<M>,
}

impl<G, M> ErrorsLayer<G, M> {
    /// A handle that reads this layer's statistics and changes its settings as it runs.
    pub fn handle(&self) -> Handle<G> {
        self.handle.clone()
    }
}

impl<G> ErrorsLayer<G> {
    /// Judges each of the inner service's results, in place of "an error is a failure".
    pub fn classify<C, T, E>(self, classify: C) -> (Self, ClassifyLayer<C>)
    where
        C: Fn(&Result<T, E>) -> Outcome + Clone,
    {
        (self, ClassifyLayer(classify))
    }
}

impl<G, M> From<Handle<G>> for ErrorsLayer<G, M> {
    fn from(handle: Handle<G>) -> Self {
        Self { handle, mode: PhantomData }
    }
}

impl<G, M, S> Layer<S> for ErrorsLayer<G, M> {
    type Service = Guarded<G, S, M>;

    fn layer(&self, inner: S) -> Self::Service {
        Guarded::new(self.handle(), inner)
    }
}

impl<G, M> Clone for ErrorsLayer<G, M> {
    fn clone(&self) -> Self {
        self.handle().into()
    }
}

impl<G, M> fmt::Debug for ErrorsLayer<G, M> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("ErrorsLayer").field(&self.handle).finish()
    }
}
