// A shared owner that is cheap to compile.
#pragma once

#include <jagged/core/config.hpp>

namespace jagged::detail {

/// A share in an object of any type. A `std::make_shared` instantiates some fifty functions for
/// each type, and every copy and destructor is inlined; this has them once.
class Share {
 public:
  Share() = default;
  JAGGED_NOINLINE Share(const void* object, void (*destroy)(const void*))
      : owner_(object, destroy) {}
  JAGGED_NOINLINE Share(const Share& other) noexcept = default;
  Share(Share&&) noexcept = default;
  JAGGED_NOINLINE Share& operator=(Share other) noexcept {
    owner_.swap(other.owner_);
    return *this;
  }
  JAGGED_NOINLINE ~Share() = default;

  const std::shared_ptr<const void>& owner() const { return owner_; }

 private:
  std::shared_ptr<const void> owner_;
};

template <class T>
class Shared : public Share {
 public:
  Shared() = default;
  /// Takes over what `new` gave.
  explicit Shared(T* object) : Share(object, destroy) {}
  template <class U>
    requires std::is_same_v<const U, T>
  Shared(Shared<U>&& other) : Share(std::move(other)) {}

  T* get() const { return const_cast<T*>(static_cast<const T*>(owner().get())); }
  T* operator->() const { return get(); }
  T& operator*() const { return *get(); }
  explicit operator bool() const { return get() != nullptr; }

 private:
  static void destroy(const void* object) { delete static_cast<const T*>(object); }
};

template <class T, class... Arguments>
Shared<T> share(Arguments&&... arguments) {
  return Shared<T>(new T{std::forward<Arguments>(arguments)...});
}

}  // namespace jagged::detail
