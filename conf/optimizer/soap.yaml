# SOAP, as the fixed_point solver uses it. By default its rate decays to zero.
defaults:
  - default
  - _self_

name: soap
