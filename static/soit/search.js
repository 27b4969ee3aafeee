// Leaves a search form's empty fields out of the URL, to keep it short enough to share.
document.querySelector("form.search").addEventListener("formdata", ({ formData }) => {
  for (const [name, value] of [...formData]) if (value === "") formData.delete(name);
});
