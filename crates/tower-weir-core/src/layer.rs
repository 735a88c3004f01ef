//! The layer, service and handle types around a guard.

use std::fmt;

use tower_layer::Layer;

use crate::{AsClassifiedErrors, AsErrors, Guarded, Handle, HasHandle, Outcome};

/// Declares the three public types of a layer around a [`Guard`](crate::Guard): the layer, its
/// service and its handle.
///
/// The layer and the handle are tuple structs around a [`Handle`], with the methods that every layer
/// has. Add your own in `impl` blocks. The handle dereferences to the guard.
///
/// ```text
/// guard_layer! {
///     /// The layer's docs.
///     pub struct CurfewLayer(CurfewGuard);
///     /// The service's docs.
///     pub struct Curfew<S>;
///     /// The handle's docs.
///     pub struct CurfewHandle;
/// }
/// ```
#[macro_export]
macro_rules! guard_layer {
    (
        $(#[$layer_docs:meta])* pub struct $layer:ident($guard:ty);
        $(#[$service_docs:meta])* pub struct $service:ident<S>;
        $(#[$handle_docs:meta])* pub struct $handle:ident;
    ) => {
        $(#[$layer_docs])*
        #[derive(Clone, Debug)]
        pub struct $layer(pub(crate) $crate::Handle<$guard>);

        impl $layer {
            /// A handle that reads this layer's statistics and changes its settings as it runs.
            pub fn handle(&self) -> $handle {
                $handle(self.0.clone())
            }

            /// This layer for any `Service`, failing with `Error::Refused` instead of answering.
            ///
            /// It cannot look inside requests or responses, so keys and predicates see an empty
            /// request and only errors are failures. For HTTP, use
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

        impl<S> $crate::__private::Layer<S> for $layer {
            type Service = $service<S>;

            fn layer(&self, inner: S) -> $service<S> {
                $service($crate::Guarded::new(self.0.clone(), inner, $crate::AsResponses))
            }
        }

        impl From<&$layer> for $crate::AnyHandle {
            fn from(layer: &$layer) -> Self {
                layer.0.clone().into()
            }
        }

        $crate::__guard_service!($(#[$service_docs])* $service, $guard);
        $crate::__guard_handle!($(#[$handle_docs])* $handle, $guard);
    };
}

#[doc(hidden)]
#[macro_export]
macro_rules! __guard_service {
    ($(#[$docs:meta])* $service:ident, $guard:ty) => {
        $(#[$docs])*
        #[derive(Clone, Debug)]
        pub struct $service<S>($crate::Guarded<$guard, S>);

        impl<S> $service<S> {
            /// A reference to the inner service.
            pub fn get_ref(&self) -> &S {
                self.0.get_ref()
            }

            /// A mutable reference to the inner service.
            pub fn get_mut(&mut self) -> &mut S {
                self.0.get_mut()
            }

            /// The inner service.
            pub fn into_inner(self) -> S {
                self.0.into_inner()
            }
        }

        const _: () = {
            use ::std::task::{Context, Poll};

            use $crate::__private::Service;
            use $crate::{AsResponses, Guarded, Mode};

            impl<S, Req> Service<Req> for $service<S>
            where
                S: Service<Req> + Clone,
                AsResponses: Mode<Req, S::Response, S::Error, <$guard as $crate::Guard>::Permit>,
            {
                type Response = <Guarded<$guard, S> as Service<Req>>::Response;
                type Error = <Guarded<$guard, S> as Service<Req>>::Error;
                type Future = $crate::ResponseFuture<$guard, S, AsResponses, Req, S::Future>;

                #[inline]
                fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), Self::Error>> {
                    self.0.poll_ready(cx)
                }

                #[inline]
                fn call(&mut self, request: Req) -> Self::Future {
                    self.0.call(request)
                }
            }
        };

        $crate::__axum_impls!($service);
        $crate::__tonic_impls!($service);
    };
}

#[doc(hidden)]
#[macro_export]
macro_rules! __guard_handle {
    ($(#[$docs:meta])* $handle:ident, $guard:ty) => {
        $(#[$docs])*
        #[derive(Clone, Debug)]
        pub struct $handle(pub(crate) $crate::Handle<$guard>);

        impl $handle {
            $crate::__handle_methods!();
        }

        #[doc(hidden)]
        impl ::std::ops::Deref for $handle {
            type Target = $crate::Handle<$guard>;

            #[inline]
            fn deref(&self) -> &Self::Target {
                &self.0
            }
        }

        impl $crate::HasHandle for $guard {
            type Handle = $handle;
        }

        impl From<$crate::Handle<$guard>> for $handle {
            fn from(handle: $crate::Handle<$guard>) -> Self {
                Self(handle)
            }
        }

        impl From<$handle> for $crate::AnyHandle {
            fn from(handle: $handle) -> Self {
                handle.0.into()
            }
        }
    };
}

// A `cfg` inside a macro would test the features of the crate that calls it, so each of the next two
// macros is defined twice.

/// `axum::serve` takes only axum's own body type. These methods shadow `axum::ServiceExt`'s of the
/// same names, and convert the body on the way.
#[cfg(feature = "axum")]
#[doc(hidden)]
#[macro_export]
macro_rules! __axum_impls {
    ($service:ident) => {
        const _: () = {
            use $crate::__private::Service;
            use $crate::__private::axum::extract::Request;
            use $crate::__private::axum::extract::connect_info::IntoMakeServiceWithConnectInfo;
            use $crate::__private::axum::response::IntoResponse;
            use $crate::__private::axum::{Router, routing::IntoMakeService};

            impl<S> $service<S>
            where
                Self: Service<Request, Error = ::std::convert::Infallible>,
                Self: Service<Request, Response: IntoResponse, Future: Send>,
                Self: Clone + Send + Sync + 'static,
            {
                /// Converts this service into what `axum::serve` takes.
                pub fn into_make_service(self) -> IntoMakeService<Router> {
                    Router::new().fallback_service(self).into_make_service()
                }

                /// The same, with the client's address in each request when `C` is `SocketAddr`.
                pub fn into_make_service_with_connect_info<C>(
                    self,
                ) -> IntoMakeServiceWithConnectInfo<Router, C> {
                    Router::new().fallback_service(self).into_make_service_with_connect_info()
                }
            }
        };
    };
}

#[cfg(not(feature = "axum"))]
#[doc(hidden)]
#[macro_export]
macro_rules! __axum_impls {
    ($service:ident) => {};
}

#[cfg(feature = "tonic")]
#[doc(hidden)]
#[macro_export]
macro_rules! __tonic_impls {
    ($service:ident) => {
        impl<S: $crate::__private::NamedService> $crate::__private::NamedService for $service<S> {
            const NAME: &'static str = S::NAME;
        }
    };
}

#[cfg(not(feature = "tonic"))]
#[doc(hidden)]
#[macro_export]
macro_rules! __tonic_impls {
    ($service:ident) => {};
}

/// A layer whose refusals are errors. Every layer's `errors` and `http_errors` make one.
pub struct ErrorsLayer<G, M = AsErrors> {
    handle: Handle<G>,
    mode: M,
}

impl<G: HasHandle, M> ErrorsLayer<G, M> {
    /// A handle that reads this layer's statistics and changes its settings as it runs.
    pub fn handle(&self) -> G::Handle {
        self.handle.clone().into()
    }
}

impl<G> ErrorsLayer<G> {
    /// Gives the outcome of each of the inner service's results, in place of "an error is a
    /// failure". A refusal by one of our layers further in is never passed to it.
    pub fn classify<C, T, E>(self, classify: C) -> ErrorsLayer<G, AsClassifiedErrors<C>>
    where
        C: Fn(&Result<T, E>) -> Outcome + Clone,
    {
        ErrorsLayer { handle: self.handle, mode: AsClassifiedErrors(classify) }
    }
}

impl<G, M: Default> From<Handle<G>> for ErrorsLayer<G, M> {
    fn from(handle: Handle<G>) -> Self {
        Self { handle, mode: M::default() }
    }
}

impl<G, M: Clone, S> Layer<S> for ErrorsLayer<G, M> {
    type Service = Guarded<G, S, M>;

    fn layer(&self, inner: S) -> Self::Service {
        Guarded::new(self.handle.clone(), inner, self.mode.clone())
    }
}

impl<G, M: Clone> Clone for ErrorsLayer<G, M> {
    fn clone(&self) -> Self {
        Self { handle: self.handle.clone(), mode: self.mode.clone() }
    }
}

impl<G, M> fmt::Debug for ErrorsLayer<G, M> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("ErrorsLayer").field(&self.handle).finish()
    }
}
