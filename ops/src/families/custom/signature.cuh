// Whether a user's kernel takes the arguments that it will be given.
#pragma once

namespace snug_signature {

template <class T>
constexpr bool is_pointer = false;
template <class T>
constexpr bool is_pointer<T*> = true;

template <class T>
constexpr bool is_number =
    same_type<T, i64> || same_type<T, u64> || same_type<T, long> || same_type<T, unsigned long>;

template <class Function, int Pointers, int Numbers>
constexpr bool takes = same_type<Function, void()>&& Pointers == 0 && Numbers == 0;
template <class First, class... Rest, int Pointers, int Numbers>
constexpr bool takes<void(First, Rest...), Pointers, Numbers> =
    (Pointers > 0 ? is_pointer<First>
                  : is_number<First>)&&takes<void(Rest...), (Pointers > 0 ? Pointers - 1 : 0),
                                             (Pointers > 0 ? Numbers : Numbers - 1)>;

}  // namespace snug_signature
