// A reference to a callable, so that the code which calls it is compiled once.
#pragma once

namespace jagged::detail {

template <class Signature>
class FunctionRef;

/// Like `std::string_view`, it must not outlive its argument.
template <class Result, class... Arguments>
class FunctionRef<Result(Arguments...)> {
 public:
  template <class Function>
  FunctionRef(const Function& function) : function_(&function), call_(call<Function>) {}

  Result operator()(Arguments... arguments) const { return call_(function_, arguments...); }

 private:
  template <class Function>
  static Result call(const void* function, Arguments... arguments) {
    return (*static_cast<const Function*>(function))(arguments...);
  }

  const void* function_;
  Result (*call_)(const void*, Arguments...);
};

}  // namespace jagged::detail
