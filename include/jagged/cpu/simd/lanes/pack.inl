// Several columns of a row, as an update rule sees them.
//
// A rule has no target attribute, so until it is inlined it calls these across a change of
// instruction set. Nothing here is therefore `always_inline`, and the copy constructor is written
// out: that makes every calling convention pass a Pack in memory.

template <int N>
class Pack {
  using L = Lanes<N>;
  using Vector = typename L::Vector;
  // A function of another instruction set may align its stack for less.
  using Unaligned __attribute__((aligned(4))) = Vector;

 public:
  JAGGED_TARGET Pack(float value) : lanes_(value - Vector{}) {}
  JAGGED_TARGET Pack(const Pack& other)
      : lanes_(other.lanes_) {}  // NOLINT(modernize-use-equals-default)
  JAGGED_TARGET Pack& operator=(const Pack& other) = default;

  JAGGED_TARGET static Pack load(const float* from) { return Pack(L::load(from), 0); }
  JAGGED_TARGET void store(float* to) const { L::store(to, lanes_); }

  JAGGED_TARGET Pack& operator+=(const Pack& b) { return lanes_ += b.lanes_, *this; }
  JAGGED_TARGET Pack& operator-=(const Pack& b) { return lanes_ -= b.lanes_, *this; }
  JAGGED_TARGET Pack& operator*=(const Pack& b) { return lanes_ *= b.lanes_, *this; }
  JAGGED_TARGET Pack& operator/=(const Pack& b) { return lanes_ /= b.lanes_, *this; }
  JAGGED_TARGET Pack operator-() const { return Pack(-lanes_, 0); }
  JAGGED_TARGET friend Pack operator+(const Pack& a, const Pack& b) { return Pack(a) += b; }
  JAGGED_TARGET friend Pack operator-(const Pack& a, const Pack& b) { return Pack(a) -= b; }
  JAGGED_TARGET friend Pack operator*(const Pack& a, const Pack& b) { return Pack(a) *= b; }
  JAGGED_TARGET friend Pack operator/(const Pack& a, const Pack& b) { return Pack(a) /= b; }

  JAGGED_TARGET Pack sqrt() const { return Pack(L::sqrt(lanes_), 0); }

  JAGGED_TARGET Pack if_less(const Pack& b, const Pack& yes, const Pack& no) const {
    return Pack(lanes_ < b.lanes_ ? yes.lanes_ : no.lanes_, 0);
  }

  JAGGED_TARGET float total() const {
    float lanes[N];
    store(lanes);
    return sum_of_lanes<N>(lanes);
  }

 private:
  JAGGED_TARGET Pack(const Unaligned& lanes, int /*tag*/) : lanes_(lanes) {}

  Unaligned lanes_;
};
